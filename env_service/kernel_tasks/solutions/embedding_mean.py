import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def embedding_mean_kernel(
    tokens_ptr, table_ptr, out_ptr, bag_size, features, BLOCK_BAG: tl.constexpr, BLOCK: tl.constexpr
):
    bag = tl.program_id(0)
    slot = tl.arange(0, BLOCK_BAG)
    feature = tl.arange(0, BLOCK)
    tokens = tl.load(tokens_ptr + bag * bag_size + slot, mask=slot < bag_size, other=0)
    mask = (slot[:, None] < bag_size) & (feature[None, :] < features)
    vectors = tl.load(table_ptr + tokens[:, None] * features + feature[None, :], mask=mask, other=0.0)
    tl.store(out_ptr + bag * features + feature, tl.sum(vectors, axis=0) / bag_size, mask=feature < features)


class ModelNew(nn.Module):
    def __init__(self, vocabulary, features):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, features)

    def forward(self, tokens):
        tokens, table = tokens.contiguous(), self.embedding.weight
        bags, bag_size = tokens.shape
        features = table.shape[1]
        out = table.new_empty(bags, features)
        embedding_mean_kernel[(bags,)](
            tokens,
            table,
            out,
            bag_size,
            features,
            BLOCK_BAG=triton.next_power_of_2(bag_size),
            BLOCK=triton.next_power_of_2(features),
        )
        return out
