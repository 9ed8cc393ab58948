"""An ordinary MindSpore job, with nothing of ours in it.

otel-ascend run -- python mindspore_model.py [--graph]
"""

import sys
import tempfile

import mindspore as ms
import numpy as np
from mindspore import nn
from mindspore.train import CheckpointConfig, Model, ModelCheckpoint

if "--graph" in sys.argv:
    ms.set_context(mode=ms.GRAPH_MODE)
ms.set_seed(0)
random = np.random.default_rng(0)


def dataset(rows):
    features = random.normal(size=(rows, 32)).astype(np.float32)
    labels = (features.sum(axis=1) > 0).astype(np.int32)
    return ms.dataset.NumpySlicesDataset((features, labels), ["x", "y"], shuffle=False).batch(16)


network = nn.SequentialCell(nn.Dense(32, 64), nn.ReLU(), nn.Dense(64, 2))
optimizer = nn.Adam(network.trainable_params(), learning_rate=0.01)
model = Model(network, nn.CrossEntropyLoss(), optimizer, metrics={"accuracy"})
held_out = dataset(160)
with tempfile.TemporaryDirectory() as folder:
    saver = ModelCheckpoint(directory=folder, config=CheckpointConfig(save_checkpoint_steps=20))
    model.fit(3, dataset(320), held_out, callbacks=[saver])
print(model.eval(held_out))
