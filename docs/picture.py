"""Draws the README's picture from a finished run of the demo.

python docs/picture.py RUN docs/demo.jpg
"""

import sys

import matplotlib.pyplot as plt

from perceptual_laga import Scene

scene = Scene.load(sys.argv[1])
figure, panels = plt.subplots(1, 4, figsize=(14, 3), layout="constrained")
for panel, text in zip(panels, ["rubber duck", "apple", "book about cats"], strict=False):
    found = scene.query(text)
    photo = max(scene.photo_names, key=lambda name: found.mask(name).sum())
    panel.imshow(found.render(photo, "highlight").color)
    panel.set_title(f'"{text}"')
duck = scene.query("rubber duck")
panels[3].imshow(duck.render(duck.viewpoint(), "isolate").color)
panels[3].set_title("the duck, cut out")
for panel in panels:
    panel.set_axis_off()
figure.savefig(sys.argv[2], dpi=110, pil_kwargs={"quality": 88})
