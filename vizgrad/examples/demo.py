import torch

x = torch.tensor([1.0, 2.0, 3.0, 4.0], requires_grad=True)
y = x.exp()
head = y[:2]
head.mul_(3)
y.sum().backward()
print(x.grad)
