"""Real inputs get their known answers from real models."""

import json
import wave
from functools import cache

import numpy as np
import pytest
from PIL import Image

from microinterp import Interpreter
from support import (
    assert_same,
    corpus_model,
    corpus_sample,
    random_feed,
    run_litert,
    run_micro,
    run_microinterp,
    shared_path,
)


@cache
def samples(prefix):
    entries = json.loads(shared_path("corpus/samples.json").read_text())
    found = [entry for entry in entries if entry["file"].startswith(prefix)]
    assert found
    return [(corpus_sample(entry["file"]), entry["expected"]) for entry in found]


def load(name, engine):
    model = Interpreter(corpus_model(name), engine=engine)
    return model, tuple(model.get_input_details()[0]["shape"])


def picture(path, shape):
    image = Image.open(path).convert("RGB" if shape[-1] == 3 else "L")
    return np.asarray(image.resize((shape[2], shape[1]))).reshape(shape)


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        ("mlperf_kws_int8", "mlperf_kws/"),
        ("mlperf_resnet_int8", "mlperf_imgc/"),
        ("mlperf_vww_int8", "mlperf_vww/"),
    ],
)
def test_mlperf_tiny(name, prefix, engine):
    model, shape = load(name, engine)
    for path, expected in samples(prefix):
        [[scores]] = model.run(np.fromfile(path, np.int8).reshape(shape))
        assert scores.argmax() == expected["argmax"], path.name


def test_person_detection(engine):
    model, shape = load("person_detect_int8", engine)
    for path, expected in samples("person/"):
        assert model.run(picture(path, shape).view(np.int8))[0].argmax() == expected["argmax"]


def test_spoken_words_through_the_audio_front_end(engine):
    (front_end, _), (words, shape) = (
        load(n, engine) for n in ("audio_preproc_int8", "micro_speech_int8")
    )
    for path, expected in samples("micro_speech/"):
        with wave.open(str(path)) as file:
            sound = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        front_end.reset_all_variables()
        windows = np.lib.stride_tricks.sliding_window_view(sound, 480)[::320]
        features = [front_end.run(window[None])[0] for window in windows]
        assert words.run(np.reshape(features, shape))[0].argmax() == expected["argmax"], path.name


@pytest.mark.parametrize("name", ["mnist_lstm_f32", "mnist_lstm_int8"])
def test_digits(name, engine):
    model, shape = load(name, engine)
    for path, expected in samples("mnist/"):
        model.reset_all_variables()
        assert model.predict(picture(path, shape) / 255)[0].argmax() == expected["argmax"], (
            path.name
        )


@pytest.mark.parametrize(
    "name", ["mww_okay_nabu_v2", "mnist_lstm_int8", "keyword_scrambled", "audio_preproc_int8"]
)
def test_each_kind_of_state_is_reset_and_restored(name, engine):
    model, _ = load(name, engine)
    feeds = [random_feed(corpus_model(name).read_bytes(), seed) for seed in range(4)]

    def states_and_outputs():
        return [
            array for feed in feeds for array in (*model.run(*feed), *model.get_state().values())
        ]

    fresh, state, continued = states_and_outputs(), model.get_state(), states_and_outputs()
    assert not all(map(np.array_equal, fresh, continued))
    model.reset_all_variables()
    assert_same(states_and_outputs(), fresh, tolerance=0)
    model.run(*feeds[0])
    model.set_state(state)
    assert_same(states_and_outputs(), continued, tolerance=0)


def test_the_parrot(engine):
    model, shape = load("mobilenet_v2_bird_uint8", engine)
    [(path, expected)] = samples("images/parrot")
    assert model.run(picture(path, shape))[0].argmax() == expected["argmax"]


def test_the_cat(engine):
    model, shape = load("ssd_mobilenet_v1_uint8", engine)
    [(path, expected)] = samples("images/cat")
    _, classes, _, _ = model.run(picture(path, shape))
    assert classes[0, 0] == expected["top_class"]


def test_an_int16_keyword_model_gives_its_golden_output(engine):
    model, shape = load("arm_ds_cnn_s_int16", engine)
    x, golden = (np.load(corpus_sample(f"arm_ds_cnn_int16/{n}.npy")) for n in ("input", "output"))
    assert model.run(x.reshape(shape))[0].ravel().tolist() == golden.ravel().tolist()


@pytest.mark.parametrize(
    "family",
    ["add", "conv", "leaky_relu", "pad", "quantize", "strided_slice", "sub", "transpose_conv"],
)
def test_seanet_layers_equal_both_peers(family, engine):
    for path, expected in samples(f"seanet/{family}/"):
        content = path.read_bytes()
        ports = Interpreter(model_content=content).get_input_details()
        feed = [
            np.loadtxt(corpus_sample(name), port["dtype"], delimiter=",").reshape(port["shape"])
            for name, port in zip(expected["inputs"], ports, strict=True)
        ]
        results = run_microinterp(content, feed, engine)
        assert_same(results, run_litert(content, feed))
        assert_same(results, run_micro(content, feed))
