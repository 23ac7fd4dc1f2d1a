"""Arrays and batches on a torch device. These modules import torch, so import them where used."""
