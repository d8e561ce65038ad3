"""Modules that use the less common operators."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class Spectral(nn.Module):
    def __init__(self):
        super().__init__()
        self.phase = nn.Parameter(torch.zeros(65, 1))
        self.register_buffer("window", torch.hann_window(128))

    def forward(self, x):
        z = torch.stft(x, 128, window=self.window, return_complex=True)
        z = z * torch.exp(1j * self.phase) + torch.polar(z.abs(), z.angle()).conj()
        x = torch.istft(z, 128, window=self.window, length=x.shape[-1])
        return torch.fft.fftshift(torch.fft.fft(x, norm="ortho"), dim=-1).real


class Warped(nn.Module):
    def __init__(self):
        super().__init__()
        self.theta = nn.Linear(3, 6)

    def forward(self, x):
        theta = self.theta(x.mean((2, 3))).view(-1, 2, 3)
        x = F.grid_sample(x, F.affine_grid(theta, x.size(), False), align_corners=False)
        points = x.flatten(2).mT
        return torch.cdist(points, points)


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.message = nn.Linear(12, 32)

    def forward(self, x):
        edges = self.message(x).flatten(0, 1)
        index = torch.arange(edges.shape[0]) // 4
        nodes = edges.new_zeros(edges.shape[0] // 4, 32)
        nodes = nodes.scatter_reduce(0, index[:, None].expand_as(edges), edges, reduce="amax")
        lengths = torch.full((nodes.shape[0],), 4)
        return nodes + torch.segment_reduce(edges, "mean", lengths=lengths)


class Transcriber(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(12, 16, batch_first=True, bidirectional=True)
        self.loss = nn.CTCLoss()

    def forward(self, x):
        lengths = torch.full((x.shape[0],), x.shape[1])
        packed = pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
        packed, _state = self.rnn(packed)
        y, lengths = pad_packed_sequence(packed)
        targets = torch.ones(x.shape[0], 3, dtype=torch.long)
        return self.loss(y.log_softmax(2), targets, lengths, lengths // 4)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(200, 16)
        self.rnn = nn.GRU(16, 32, batch_first=True)

    def forward(self, x):
        lengths = [x.shape[1]] * x.shape[0]
        packed = nn.utils.rnn.pack_padded_sequence(self.embed(x), lengths, batch_first=True)
        packed = packed._replace(data=packed.data.relu())
        return pad_packed_sequence(self.rnn(packed)[0], True, total_length=x.shape[1])[0]


class Lazy(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.LazyConv2d(8, 3),
            nn.LazyBatchNorm2d(),
            nn.LazyConvTranspose2d(8, 2),
            nn.LazyInstanceNorm2d(),
            nn.LazyBatchNorm2d(affine=False, track_running_stats=False),
            nn.Flatten(),
            nn.LazyLinear(600),
            nn.LazyBatchNorm1d(),
        )

    def forward(self, x):
        return self.body(x)
