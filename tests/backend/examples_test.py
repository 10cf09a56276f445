"""Five steps of each example give JAX's losses, and its library gives its predictions."""

import beside_jax
import keras_examples


class Examples(beside_jax.BesideJax):
    def test_every_script_is_listed(self):
        scripts = {path.stem for path in keras_examples.FOLDER.glob("*.py")} - {"toy_data"}
        self.assertEqual(scripts, {*keras_examples.OFFLINE, *keras_examples.PRETRAINED})


for name in keras_examples.OFFLINE:
    setattr(Examples, f"test_{name}", lambda self, name=name: self.check_example(name))
