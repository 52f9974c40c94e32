"""What `from_pretrained` would return, made from config.json alone."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
import transformers.modeling_utils
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
)

from validation.real.cuda_rules import flash_attention_2
from validation.real.images import with_known_mask

IS_VERSION_4 = transformers.__version__.startswith("4.")
if IS_VERSION_4:
    no_init_weights = transformers.modeling_utils.no_init_weights
else:
    from transformers.initialization import no_init_weights  # type: ignore[no-redef]


# Language models that have a head only inside another type. That one is built, and loses its tower.
OUTER_TYPES = {"mllama_text_model": "mllama", "qwen3_vl_text": "qwen3_vl", "qwen3_vl_moe_text": "qwen3_vl_moe"}
TOWER_PARTS = ("visual", "vision_model", "multi_modal_projector")


def write_config(config: dict[str, Any], folder: Path) -> Path:
    if outer := OUTER_TYPES.get(config["model_type"]):
        tied = config.get("tie_word_embeddings", False)
        tower = {"depth": 1, "num_hidden_layers": 1, "num_global_layers": 1}
        config = {"model_type": outer, "text_config": config, "vision_config": tower, "tie_word_embeddings": tied}
        config["without_tower"] = True
    usual = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 1}  # the synthetic tokenizer's
    if "architectures" not in config:
        names = MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES | MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        usual["architectures"] = [names[config["model_type"]]]  # type: ignore[assignment]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | usual))
    return folder


def hide_cpu_from_trl(model: Any) -> None:
    """TRL takes 4-bit weights on the CPU for a sign of FSDP, and would skip the preparation that one card gets."""
    real = model.named_parameters

    def named_parameters(*args: Any, **kwargs: Any) -> Any:
        return [] if sys._getframe(1).f_code.co_name.endswith("prepare_peft_model") else real(*args, **kwargs)

    model.named_parameters = named_parameters


def quantize(model: Any, options: Any) -> None:
    """transformers chooses the modules and bitsandbytes packs them, through its ops' shape functions."""
    import bitsandbytes
    from transformers.integrations import replace_with_bnb_linear
    from transformers.quantizers import AutoHfQuantizer

    if not options.load_in_4bit:
        raise NotImplementedError("8-bit weights are not reproduced: their outliers depend on the data")
    dtype = model.dtype
    replace_with_bnb_linear(model, modules_to_not_convert=["lm_head", "score"], quantization_config=options)
    for module in model.modules():
        if isinstance(module, bitsandbytes.nn.Linear4bit):
            whole = torch.empty(module.out_features, module.in_features, dtype=dtype)
            weight = bitsandbytes.nn.Params4bit(
                whole,
                requires_grad=False,
                module=module,
                compress_statistics=options.bnb_4bit_use_double_quant,
                quant_type=options.bnb_4bit_quant_type,
            )
            module.weight = weight._quantize("cpu")
            module.support_avx512bf16_for_cpu = False  # on some CPUs it would pack the weight anew to evaluate
            if module.bias is not None:
                module.bias = torch.nn.Parameter(torch.empty(module.out_features, dtype=dtype), requires_grad=False)
    hide_cpu_from_trl(model)
    model.is_loaded_in_4bit = model.is_quantized = True
    model.quantization_method = options.quant_method
    model.config.quantization_config = options
    model.hf_quantizer = AutoHfQuantizer.from_config(options, pre_quantized=False)


def build(folder: str, real_values: bool, kind: Any = transformers.AutoModelForCausalLM, **options: Any) -> Any:
    """`options` are those of `from_pretrained`."""
    config = transformers.AutoConfig.from_pretrained(
        folder, **{key: options[key] for key in options.keys() & {"use_cache", "num_labels"}}
    )
    if hasattr(config, "vision_config") and kind is transformers.AutoModelForCausalLM:
        kind = transformers.AutoModelForImageTextToText
    quantization = options.get("quantization_config")
    usual_dtype = "auto" if not IS_VERSION_4 else "float16" if quantization else "float32"
    dtype = options.get("dtype") or options.get("torch_dtype") or usual_dtype
    attention = options.get("attn_implementation")
    flash = attention == "flash_attention_2"
    # With values left at random, a real router would send every token one way.
    with contextlib.nullcontext() if real_values else no_init_weights():
        model = kind.from_config(
            config,
            torch_dtype=config.torch_dtype if dtype == "auto" else dtype,
            attn_implementation="eager" if flash else attention,
        )
    for part in TOWER_PARTS if getattr(config, "without_tower", False) else ():
        setattr(model.model, part, None)
    for module in () if real_values else model.modules():
        if type(module).__name__ == "Gemma4VisionPooler":
            module.register_forward_hook(with_known_mask)
    model.tie_weights()
    if flash:
        transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS["flash_attention_2"] = flash_attention_2
        for part in (model.config, *filter(None, (getattr(model.config, name) for name in model.config.sub_configs))):
            part._attn_implementation = "flash_attention_2"
    if quantization:
        quantize(model, quantization)
    return model.eval()
