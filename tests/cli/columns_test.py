"""Each column of a table, and each array of an .npz, reaches the input that it is named for."""

import json
from pathlib import Path

import numpy as np
from cli_case import CliCase, import_kerf

kerf = import_kerf()


class Frame:
    """As much of a DataFrame as Kerf uses."""

    def __init__(self, **columns):
        self.columns, self._values = list(columns), list(columns.values())

    def __getitem__(self, place):
        return np.array(self._values[place[1]])

    def to_numpy(self):
        return np.array(self._values).T

    def __array__(self, dtype=None, copy=None):
        return self.to_numpy()


class EchoCase(CliCase):
    def echo(self, widths, dtype="float32", keys=()):
        """Writes echo.keras, whose outputs NAME_out are its inputs. `keys` make those a dict."""

        def layer(kind, name, calls=(), **options):
            config = {"name": name, "dtype": dtype, **options}
            return {"class_name": kind, "name": name, "config": config, "inbound_nodes": calls}

        layers = []
        for name, width in widths.items():
            tensor = {"class_name": "__keras_tensor__", "config": {"keras_history": [name, 0, 0]}}
            layers.append(layer("InputLayer", name, batch_shape=[None, width]))
            layers.append(layer("Identity", f"{name}_out", [{"args": [tensor]}]))
        inputs = [[name, 0, 0] for name in widths]
        config = {
            "layers": layers,
            "input_layers": dict(zip(keys, inputs)) if keys else inputs,
            "output_layers": [[f"{name}_out", 0, 0] for name in widths],
        }
        Path("echo.json").write_text(json.dumps({"class_name": "Functional", "config": config}))
        model = kerf.load("echo.json", allow_fresh_weights=True)
        model.compile("sgd", "mae")
        model.save("echo.keras")
        return model


class Tables(EchoCase):
    def command(self, text, flags="", model="echo.keras"):
        Path("t.csv").write_text(text)
        return ["run", model, "--input", "t.csv", "--output", "-", *flags.split()]

    def rows(self, *arguments):
        return self.kerf(*self.command(*arguments)).splitlines()[1:]

    def test_go_by_the_inputs_names_whatever_the_flags(self):
        self.echo({"width": 1, "depth": 1})
        for flags in "", "--ignore id", "--feature depth --feature width":
            self.assertEqual(self.rows("id,Depth,width\n9,2,1\n", flags), ["1,2"], flags)
        self.assertEqual(self.rows("d,w\n2,1\n", "--feature w --feature d"), ["1,2"])
        self.assertEqual(self.rows("w,depth\n1,2\n", "--feature depth --feature w"), ["1,2"])
        self.assert_refused(self.command("id,d,w\n9,2,1\n", "--ignore id"), '"width"', "--feature")
        self.assert_refused(self.command("depth,width,id\n2,1,9\n", "--ignore width"), '"width"')

    def test_go_by_the_keys_of_a_dict(self):
        self.echo({"a": 1, "b": 1}, keys=["width", "depth"])
        self.assertEqual(self.rows("width,depth\n1,2\n"), ["1,2"])
        self.assert_refused(self.command("1,2\n", "--no-header"), "by key")
        self.kerf("compile", "echo.keras", "--cpu", "native", "--output", "libecho.so")
        self.assertEqual(self.rows("width,depth\n1,2\n", "", "libecho.so"), ["1,2"])

    def test_fill_wide_inputs_by_their_prefix_or_with_what_is_left(self):
        self.echo({"position": 2, "age": 1})
        for header in "age,position_x,position_y", "age,x,y":
            self.assertEqual(self.rows(f"{header}\n3,1,2\n"), ["1,2,3"])
        self.echo({"left": 2, "right": 2})
        self.assertEqual(self.rows("right0,left0,right1,left1\n3,1,4,2\n"), ["1,2,3,4"])
        self.assert_refused(self.command("a,b,c,d\n1,2,3,4\n"), '"left", "right"')
        self.echo({"input_layer": 2, "input_layer_1": 1})
        self.assertEqual(self.rows("c,b,a\n1,2,3\n"), ["1,2,3"])

    def test_go_by_the_columns_that_the_model_was_trained_on(self):
        self.echo({"x": 2})
        Path("train.csv").write_text("id,a,b,p,q\n9,1,2,1,2\n")
        Path("held.csv").write_text("q,p,b,a,id\n2,1,2,1,9\n")
        flags = "--ignore id --target p --target q --validation-data held.csv --history h.json"
        self.kerf(*f"train echo.keras --data train.csv --output echo.keras {flags}".split())
        self.assertEqual(json.loads(Path("h.json").read_text())["val_loss"], [0])
        self.kerf("compile", "echo.keras", "--cpu", "native", "--output", "libecho.so")
        self.assertRegex(Path("echo.h").read_text(), r'in this order:\s+"a"\s+"b"')
        for model in "echo.keras", "libecho.so":
            for flags in "", "--ignore id", "--feature b --feature a":
                self.assertEqual(self.rows("b,id,a\n2,9,1\n", flags, model), ["1,2"])
        self.assert_refused(self.command("id,c,d\n9,1,2\n", "--ignore id"), 'no column "a"')

    def test_give_each_output_the_target_of_its_name(self):
        self.echo({"a": 1, "b": 1})
        Path("t.csv").write_text("a,b,a_out,b_out\n1,2,1,2\n")
        flags = "--data t.csv --target b_out --target a_out --json"
        self.assertEqual(json.loads(self.kerf("evaluate", "echo.keras", *flags.split()))["loss"], 0)

    def test_keep_every_digit(self):
        self.echo({"a": 1, "b": 1}, "int64")
        row = f"{2**24 + 1},{2**63 - 1}"
        self.assertEqual(self.rows(f"a,b\n{row}\n"), [row])
        self.assert_refused(self.command("a,b\n1,2\n1.5,2\n"), "Line 3", "int64")
        self.echo({"a": 1}, "float64")
        self.assertEqual(self.rows("a\n1700000000.125\n1e300\n"), ["1700000000.125", "1e+300"])
        Path("t.csv").write_text("a,y\n1700000000.125,1700000001.625\n")
        logs = self.kerf("evaluate", "echo.keras", "--data", "t.csv", "--target", "y", "--json")
        self.assertEqual(json.loads(logs)["loss"], 1.5)
        self.echo({"a": 1})
        self.assert_refused(self.command("a\n1e39\n"), "Line 2", "float32")

    def test_never_lose_a_row_that_later_results_would_take_the_place_of(self):
        for width, text in (2, "a,b\n1,1\n,\n3,3\n"), (1, "a\n1\n\n3\n"), (1, 'a\n1\n""\n3\n'):
            self.echo({"x": width})
            self.assert_refused(self.command(text), "Line 3", "empty")
            self.assertEqual([row[0] for row in self.rows(text, "--empty 7")], ["1", "7", "3"])
        self.assertEqual(self.rows("a\n1\n\n\n"), ["1"])


class Archives(EchoCase):
    def outputs(self, **arrays):
        np.savez("x.npz", **{name: np.array([[value]]) for name, value in arrays.items()})
        return self.kerf("run", "echo.keras", "--input", "x.npz", "--output", "-").split()[1]

    def test_go_by_names_before_numbers(self):
        self.echo({"x1": 1, "x2": 1})
        self.assertEqual(self.outputs(x1=1, x2=2), "1,2")
        self.assertEqual(self.outputs(x0=1, x1=2), "1,2")
        self.echo({"x1": 1, "x0": 1})
        self.assertEqual(self.outputs(x1=1, x0=2), "1,2")

    def test_may_hold_text_that_no_input_takes(self):
        self.echo({"a": 1})
        self.assertEqual(self.outputs(a=1, names="cat"), "1")
        np.savez("x.npz", a=["cat"], b=[1])
        command = ["run", "echo.keras", "--input", "x.npz", "--output", "-"]
        self.assert_refused(command, '"a"', "holds text")


class Python(EchoCase):
    def test_a_frame_goes_by_the_inputs_names(self):
        model = self.echo({"width": 1, "depth": 1}, "int64")
        frame = Frame(depth=[2**62 + 1], note=["text"], width=[1.0])
        for x in frame, iter([frame]), {"depth": [2**62 + 1], "note": ["text"], "width": [1]}:
            self.assertEqual(np.ravel(model.predict(x)).tolist(), [1, 2**62 + 1])
        self.assertRaisesRegex(kerf.Error, '"width"', model.predict, Frame(depth=[2], w=[1]))

    def test_a_frame_goes_by_the_columns_that_the_model_was_fitted_on(self):
        model, y = self.echo({"x": 2}), np.array([[1, 2]])
        held_out = Frame(b=[2], a=[1]), y
        run = model.fit(Frame(a=[1], b=[2]), y, validation_data=held_out, verbose=0)
        self.assertEqual(run.history["val_loss"], [0])
        model.save("fitted.keras")
        model = kerf.load("fitted.keras")
        for x in held_out[0], [held_out[0]], {"x": held_out[0]}:
            self.assertEqual(np.ravel(model.predict(x)).tolist(), [1, 2])
            self.assertEqual(model.test_on_batch(x, y), 0)
        self.assertRaisesRegex(kerf.Error, '"a"', model.predict, Frame(c=[1], b=[2]))

    def test_a_list_is_refused_where_the_keys_were_not_written_in_sorted_order(self):
        one, two = np.array([[1]]), np.array([[2]])
        self.echo({"a": 1, "b": 1}, keys=["width", "depth"])
        model = kerf.load("echo.keras")
        self.assertRaisesRegex(kerf.Error, "by key", model.predict, [one, two])
        self.assertEqual(np.ravel(model.predict({"width": one, "depth": two})).tolist(), [1, 2])
        model = self.echo({"a": 1, "b": 1}, keys=["depth", "width"])
        self.assertEqual(np.ravel(model.predict([one, two])).tolist(), [1, 2])
