import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from perceptual_laga.language.models import attention

sizes = st.integers(1, 9)


@given(batch=sizes, heads=sizes, queries=sizes, keys=sizes, tile=st.integers(1, 400))
def test_tiles_of_any_size_give_ordinary_attention(batch, heads, queries, keys, tile):
    generator = torch.Generator().manual_seed(0)
    q, k, v = (torch.randn(batch, n, heads, 4, generator=generator).transpose(1, 2) for n in (queries, keys, keys))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention, "SCORES_PER_TILE", tile)
        output = attention.tiled_attention(q, k, v)
    torch.testing.assert_close(output, F.scaled_dot_product_attention(q, k, v))
