"""Under msrun. The scheduler runs this too, and marks a step before `init` holds it."""

import mindspore as ms
from mindspore import nn
from mindspore.communication import get_rank, init

import otel_ascend

with otel_ascend.step():
    pass
init()
net = nn.Dense(8, 1)
optimizer = nn.SGD(net.trainable_params(), 0.01)
step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), optimizer)
for _ in range(2 + get_rank()):
    step(ms.ops.ones((4, 8)), ms.ops.ones((4, 1)))
