"""Train and quantise the digit classifier in examples/digits. Needs scikit-learn.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, 1998): 1,797 pictures of 8 by 8 pixels.
"""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from microinterp import Interpreter
from microinterp.schema import ModelBuilder, Quantization, TensorInfo

FOLDER = Path(__file__).resolve().parents[1] / "examples" / "digits"
LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
SAMPLE_DIGIT = 7
INT8, INT32 = np.dtype(np.int8), np.dtype(np.int32)


def activation(name, values):
    """An int8 tensor for one sample, whose range holds zero and all the values."""
    low, high = min(values.min(), 0), values.max()
    scale = (high - low) / 255
    quantization = Quantization.of(scale, round(-128 - low / scale))
    return TensorInfo(name, INT8, (1, *values.shape[1:]), quantization)


def parameter(name, dtype, values, scale):
    stored = np.round(values / scale).astype(dtype)
    return TensorInfo(name, dtype, stored.shape, Quantization.of(scale), stored)


def quantize(network, pictures):
    """The network as an int8 model, with its ranges measured on the pictures."""
    source = activation("picture", pictures)
    scores = TensorInfo("scores", INT8, (1, len(LABELS)), Quantization.of(1 / 256, -128))
    builder = ModelBuilder("Handwritten digits, 8 by 8, light on dark")
    graph = builder.subgraph([source], [scores])
    values = pictures.reshape(len(pictures), -1)
    layers = zip(
        ["hidden", "logits"], ["RELU", "NONE"], network.coefs_, network.intercepts_, strict=True
    )
    for name, fused, weights, bias in layers:
        values = values @ weights + bias
        if fused == "RELU":
            values = np.maximum(values, 0)
        scale = np.abs(weights).max() / 127
        operands = [
            source,
            parameter(f"{name}/weights", INT8, weights.T, scale),
            parameter(f"{name}/bias", INT32, bias, scale * source.quantization.scales[0]),
        ]
        source = activation(name, values)
        graph.add("FULLY_CONNECTED", operands, [source], activation=fused, operator_version=4)
    graph.add("SOFTMAX", [source], [scores], beta=1.0, operator_version=2)
    return builder.build()


def main():
    digits = load_digits()
    pictures = (digits.images / digits.images.max()).astype(np.float32)[..., np.newaxis]
    train, test, train_answers, test_answers = train_test_split(
        pictures, digits.target, test_size=0.25, stratify=digits.target, random_state=0
    )
    network = MLPClassifier([32], alpha=0.01, max_iter=1000, random_state=0)
    network.fit(train.reshape(len(train), -1), train_answers)
    content = quantize(network, train)

    [scores] = Interpreter(model_content=content).predict(test)
    float_accuracy = network.score(test.reshape(len(test), -1), test_answers)
    accuracy = np.mean(scores.argmax(axis=1) == test_answers)
    print(
        f"On {len(test)} held-out pictures: {float_accuracy:.1%} in float, {accuracy:.1%} in int8"
    )

    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / "digits.tflite").write_bytes(content)
    (FOLDER / "labels.txt").write_text("".join(f"{label}\n" for label in LABELS))
    sample = test[test_answers == SAMPLE_DIGIT][0, :, :, 0]
    pixels = np.round(255 * sample).astype(np.uint8)
    Image.fromarray(pixels).save(FOLDER / f"{LABELS[SAMPLE_DIGIT]}.png")


if __name__ == "__main__":
    main()
