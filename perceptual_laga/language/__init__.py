"""LaGa: Gaussians to objects that text can find (Cen et al., ICML 2025)."""
