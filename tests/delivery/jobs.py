"""Jobs for `run` to observe."""

# Needs no framework. It takes five steps, and five more once its standard input ends.
PLAIN = """
    import sys
    import otel_ascend

    for number in range(10):
        if number == 5:
            sys.stdin.read()
        with otel_ascend.step():
            sum(range(1000))
    print("trained")
"""

TWO_RANKS = """
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for batch in torch.utils.data.DataLoader(torch.ones(48, 8), batch_size=4):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    dist.destroy_process_group()
"""
