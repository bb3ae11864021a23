import torch

from perceptual_laga.perceptual.sensitivity import edge_response, enhance


def test_a_flat_photo_has_no_edge_even_at_its_border():
    assert not edge_response(torch.full((3, 20, 30), 0.7)).any()


def test_a_step_responds_with_sobels_gain_on_perceived_brightness():
    photo = torch.zeros(3, 9, 10)
    photo[..., 5:] = 0.125
    torch.testing.assert_close(edge_response(photo)[4], torch.tensor([0, 0, 0, 0, 1.0, 1.0, 0, 0, 0, 0]))


def test_the_outline_of_a_masked_area_is_no_edge():
    photo, keep = torch.full((3, 20, 20), 0.7), torch.ones(20, 20, dtype=torch.bool)
    photo[:, 5:9, 5:9], keep[5:9, 5:9] = 0, False
    assert edge_response(photo).any()
    assert not edge_response(photo, keep).any()


def test_enhancement_keeps_faint_texture_and_drops_a_lone_strong_speck():
    response = torch.zeros(5, 12)
    response[:, :5], response[2, 7] = 0.06, 3.0
    assert enhance(response, edge=0.05, share=0.3).tolist() == [[True, False, False]]
