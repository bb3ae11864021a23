"""The two methods that nerfstudio finds through its entry points. Every ns-* command imports this module."""

from nerfstudio.plugins.types import MethodSpecification

from perceptual_laga.plugin.pipeline import LanguagePipelineConfig
from perceptual_laga.plugin.run_config import RunConfig

perceptual_splatfacto = MethodSpecification(
    RunConfig(method_name="perceptual-splatfacto"),
    "Gaussian splatting that adds Gaussians where the eye notices (Perceptual-GS). Runs on a GPU or a CPU.",
)

perceptual_laga = MethodSpecification(
    RunConfig(method_name="perceptual-laga", pipeline=LanguagePipelineConfig()),
    "Perceptual-GS, then objects that text can find (LaGa). Runs on a GPU or a CPU.",
)
