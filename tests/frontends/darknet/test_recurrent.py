"""Recurrent layers' arithmetic, the state that a network keeps between calls, and `rnn generate`."""

import numpy as np
import pytest
from layer_support import assert_equals, model_of, noise, outputs_in_turn, sigmoid, weights_bytes
from support import assert_close, assert_same_boxes, conv, net, random_picture, rows_of, section, write_model

import darkcl
from darkcl.cli.main import main
from darkcl.frontends.darknet.weights import Header
from darkcl.inference.forward import ForwardPass

STEPS = noise(3, 2, 4, 1, 1)  # Three steps of two sequences.


def inner_layers(*inputs):
    """The file's arrays for 4-output layers with these many inputs, and each layer as a function."""
    pairs = [(noise(4, seed=index), noise(4, count, seed=50 + index)) for index, count in enumerate(inputs)]
    return [array for pair in pairs for array in pair], [lambda x, b=b, w=w: x @ w.T + b for b, w in pairs]


def assert_steps(layer, arrays, step, **options):
    """`step(x, *states)` gives the output and then the next states."""
    states = [np.zeros((2, 4))] * (step.__code__.co_argcount - 1)
    for x, got in zip(STEPS, outputs_in_turn(layer, STEPS, *arrays, **options), strict=True):
        expected, *states = step(x[..., 0, 0], *states)
        assert_equals(got[..., 0, 0], expected)


@pytest.mark.parametrize(
    "layer",
    [
        section("rnn", output=4, activation="linear", shortcut=1),
        section("crnn", output=4, hidden=4, size=1, activation="linear", shortcut=1),
        section("crnn", output_filters=4, hidden_filters=4, size=1, activation="linear", shortcut=1),
    ],
)
def test_rnn_with_a_shortcut(layer):
    arrays, (from_input, from_state, to_output) = inner_layers(4, 4, 4)

    def step(x, state):
        state = state + from_input(x) + from_state(state)
        return to_output(state), state

    assert_steps(layer, arrays, step)


def test_rnn_with_logistic_feedback():
    arrays, (from_input, from_state, to_output) = inner_layers(4, 4, 4)

    def step(x, state):
        state = from_input(x) + sigmoid(from_state(state))
        return to_output(state), state

    assert_steps(section("rnn", output=4, activation="linear", logistic=1), arrays, step)


@pytest.mark.parametrize(("dialect", "revision", "tanh"), [("alexeyab", 5, 0), ("pjreddie", 0, 1)])
def test_gru(dialect, revision, tanh):
    arrays, parts = inner_layers(*[4] * 6)
    uz, ur, uh, wz, wr, wh = parts if dialect == "alexeyab" else parts[3:] + parts[:3]

    def step(x, state):
        update, reset = sigmoid(uz(x) + wz(state)), sigmoid(ur(x) + wr(state))
        state = update * state + (1 - update) * (np.tanh if tanh else sigmoid)(uh(x) + wh(reset * state))
        return state, state

    assert_steps(section("gru", output=4, tanh=tanh), arrays, step, dialect=dialect, header=Header(revision=revision))


@pytest.mark.parametrize(("dialect", "revision", "order"), [("alexeyab", 5, "figo"), ("pjreddie", 0, "ifog")])
def test_lstm(dialect, revision, order):
    arrays, parts = inner_layers(*[4] * 8)

    def step(x, hidden, cell):
        f, i, g, o = (parts[order.index(gate)](hidden) + parts[4 + order.index(gate)](x) for gate in "figo")
        cell = sigmoid(f) * cell + sigmoid(i) * np.tanh(g)
        return *[sigmoid(o) * np.tanh(cell)] * 2, cell

    assert_steps(section("lstm", output=4), arrays, step, dialect=dialect, header=Header(revision=revision))


def test_conv_lstm_with_a_bottleneck():
    arrays, (narrow, *gates) = inner_layers(8, 4, 4, 4, 4)

    def step(x, hidden, cell):
        narrowed = narrow(np.hstack([hidden, x])).clip(0)
        f, i, g, o = (gate(narrowed) for gate in gates)
        cell = sigmoid(f) * cell + sigmoid(i) * g.clip(0)
        hidden = sigmoid(o) * cell.clip(0)
        return hidden + narrowed * [1, 1, 0, 0], hidden, cell.clip(-1, 1)

    keys = {"bottleneck": 1, "shortcut": 1, "lstm_activation": "relu", "state_constrain": 1}
    assert_steps(section("conv_lstm", output=4, size=1, **keys), arrays, step)


def test_history():
    def step(x, last, before):
        return np.hstack([x, last, before]), x, last

    assert_steps(section("history", history_size=3), [], step)


@pytest.mark.parametrize(("dialect", "revision", "writer"), [("alexeyab", 0, "pjreddie"), ("pjreddie", 5, "alexeyab")])
@pytest.mark.parametrize(("name", "parts"), [("lstm", 8), ("gru", 6)])
def test_the_other_forks_header_is_warned_of_once(name, parts, dialect, revision, writer):
    text = section("net", inputs=4) + section(name, output=4) * 2
    with pytest.warns(darkcl.DarkclWarning, match=f"looks like {writer}'s") as caught:
        model_of(text, [np.ones(2 * parts * 20)], Header(revision=revision), dialect=dialect)
    assert len(caught) == 1


LAYERS = section("lstm", output=4) + section("history", history_size=2)


@pytest.fixture
def stateful(tmp_path):
    """A network, and what it should give for STEPS."""
    cfg, weights = write_model(tmp_path, section("net", inputs=4) + LAYERS)
    return darkcl.load(cfg, weights), outputs_in_turn(LAYERS, STEPS, np.fromfile(weights, "<f4", offset=20))


def test_state_lasts_until_reset(stateful):
    network, expected = stateful
    for _ in range(2):
        assert_close([network.forward(x.reshape(2, 4))[0] for x in STEPS], expected)
        network.reset()


def test_state_outlives_its_plan(stateful):
    network, expected = stateful
    for x, each in zip(STEPS, expected, strict=True):
        assert_close(network.forward(x), [each])
        network._predictor.runner.release()


def test_each_row_keeps_its_sequence_when_the_batch_changes(stateful):
    network, expected = stateful
    network.forward(STEPS[0, :1])
    got = network.forward(np.stack([STEPS[1, 0], STEPS[0, 1]]))
    assert_close(got, [np.stack([expected[1][0], expected[0][1]])])


def test_a_call_that_fails_halfway_moves_no_sequence_on(stateful, monkeypatch):
    network, expected = stateful
    network.forward(STEPS[0])
    monkeypatch.setattr(network._predictor.runner, "fitting_batch", lambda shape: 1)
    run = ForwardPass.run
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ForwardPass, "run", lambda self, first_row: run(self, 0 // (1 - first_row)))
        network.forward(STEPS[1])
    assert_close(network.forward(STEPS[1]), [expected[1]])


def test_a_detector_sees_a_list_as_frames_in_order(tmp_path):
    layers = conv(8, stride=2) + section("crnn", output=16, hidden=8, activation="leaky") + conv(16, 1, 1, "linear")
    network = darkcl.load(*write_model(tmp_path, net(8, 8) + layers + section("yolo", classes=3, num=2)))
    frame = random_picture()
    one_by_one = [rows_of(network.detect(frame)) for _ in range(3)]
    assert one_by_one[0][0, 1] != one_by_one[1][0, 1]
    with pytest.raises(darkcl.UsageError, match=r"another size; call reset\(\)"):
        network.forward(noise(1, 3, 4, 4))
    network.reset()
    for found, expected in zip(network.detect([frame] * 3), one_by_one, strict=True):
        assert_same_boxes(rows_of(found), expected)


def counter(folder, symbols, sureness=50):
    """Files of a net that gives the symbol after the one before last, so only a kept state gets it right."""
    layers = section("history", history_size=2) + section("connected", output=symbols, activation="linear")
    (folder / "text.cfg").write_text(section("net", inputs=symbols) + layers + section("softmax"))
    weights = np.hstack([np.zeros((symbols, symbols)), sureness * np.roll(np.eye(symbols), 1, axis=0)])
    (folder / "text.weights").write_bytes(weights_bytes([np.zeros(symbols), weights]))
    return ["rnn", "generate", str(folder / "text.cfg"), str(folder / "text.weights")]


def test_generate_goes_on_from_the_seed(tmp_path, capsysbinary):
    main([*counter(tmp_path, 256), "-seed", "é aA", "-len", "6"])
    assert capsysbinary.readouterr().out == "é aAbBcCdD\n".encode()


def test_generate_repeats_with_srand_and_sharpens_with_temp(tmp_path, capsysbinary):
    def text(*flags):
        main([*counter(tmp_path, 256, sureness=1), "-seed", "aA", "-len", "4", *flags])
        return capsysbinary.readouterr().out

    assert text("-srand", "1") == text("-srand", "1") != text("-srand", "-2")
    assert text("-temp", ".01") == b"aAbBcC\n"


def test_generate_sends_a_terminal_nothing_that_it_would_obey(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    main([*counter(tmp_path, 256), "-seed", "\x1a\t", "-len", "2"])
    assert capsys.readouterr().out == "\\x1a\t\\x1b\n\n"


def test_generate_with_tokens(tmp_path, capsys):
    (tmp_path / "tokens").write_bytes("one\r\ntwo\r\nthree\r\nfünf\r\n".encode("utf-16"))
    main([*counter(tmp_path, 4), "-tokens", str(tmp_path / "tokens"), "-seed", "one three", "-len", "3"])
    assert capsys.readouterr().out == "one three two fünf three \n"


@pytest.mark.parametrize(
    ("symbols", "flags", "message"),
    [
        (4, [], "-seed holds the byte 10, but this network has only 4 symbols"),
        (300, [], "name them with -tokens"),
        (4, ["-temp", "0"], "-temp must be from"),
        (4, ["-temp", "nan"], "-temp must be from"),
        (4, ["-tokens", "tokens"], "tokens has 2 tokens, but the network has 4 symbols"),
        (2, ["-tokens", "tokens", "-seed", "c"], "'c', which is not a token"),
    ],
)
def test_generate_refuses(symbols, flags, message, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tokens").write_text("a\nb\n")
    with pytest.raises(SystemExit, match="1"):
        main([*counter(tmp_path, symbols), *flags])
    assert message in capsys.readouterr().err


def test_generate_refuses_a_detector(detector, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["rnn", "generate", *map(str, detector)])
    assert "does not predict text" in capsys.readouterr().err
