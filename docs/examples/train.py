import torch
from torch import nn

groups = 67
model = nn.Sequential(
    nn.Conv2d(groups * groups, 2 * groups, (2, 1), stride=(2, 13), padding=(1, 14), groups=groups),
    nn.ReLU(),
).to(memory_format=torch.channels_last)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for step in range(3):
    print("step", step)
    images = torch.rand(4, groups * groups, 23, 12).to(memory_format=torch.channels_last)
    loss = model(images.requires_grad_()).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
