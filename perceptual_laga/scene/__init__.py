"""Scene and Selection: what the command line, the viewer and evaluation all call."""

from perceptual_laga.scene.inventory import Box, SceneObject
from perceptual_laga.scene.look import Picture
from perceptual_laga.scene.scene import Scene
from perceptual_laga.scene.selection import Selection

__all__ = ["Box", "Picture", "Scene", "SceneObject", "Selection"]
