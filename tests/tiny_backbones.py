"""Random networks of each family that a backbone may be, saved as Hugging Face would."""

import torch
import transformers

SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 48}
VIT = {**SMALL, "patch_size": 8, "intermediate_size": 16}
NETWORKS = {
    "dinov2": lambda: transformers.Dinov2Model(transformers.Dinov2Config(**SMALL, patch_size=8)),
    "deeper": lambda: transformers.Dinov2Model(
        transformers.Dinov2Config(**SMALL | {"num_hidden_layers": 4}, patch_size=8)
    ),
    "wide": lambda: transformers.Dinov2Model(
        transformers.Dinov2Config(
            **SMALL | {"hidden_size": 128},
            patch_size=8,
            layerscale_value=0.5,
            initializer_range=0.06,
        )
    ),
    "narrowest for int8": lambda: transformers.Dinov2Model(
        transformers.Dinov2Config(
            **SMALL | {"hidden_size": 128, "num_hidden_layers": 1}, patch_size=8, mlp_ratio=1
        )
    ),
    "classifier": lambda: transformers.ViTForImageClassification(transformers.ViTConfig(**VIT)),
    "masked": lambda: transformers.ViTMAEModel(transformers.ViTMAEConfig(**VIT)),
    "clip": lambda: transformers.CLIPModel(
        transformers.CLIPConfig(vision_config=VIT, text_config={**SMALL, "intermediate_size": 8})
    ),
    "resnet": lambda: transformers.ResNetModel(
        transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 24, 32], depths=[1] * 4)
    ),
}


def save_network(folder, kind="dinov2"):
    torch.manual_seed(0)
    NETWORKS[kind]().save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 48, "width": 48}).save_pretrained(folder)
    return folder
