// The hardware table. docs/hardware.md explains its figures, and names the sources of the speeds.
#include "hardware/cards.h"

#include <array>
#include "base/text.h"

namespace willfit {
namespace {

// Each is the process's memory less what PyTorch had reserved, in public out-of-memory messages.
constexpr ContextSize turing_context{0.14, 0.15, 0.25};
constexpr ContextSize small_context{0.18, 0.25, 0.36};
constexpr ContextSize middle_context{0.22, 0.35, 0.48};  // between its neighbours; no reading of its own
constexpr ContextSize large_context{0.41, 0.47, 0.55};
constexpr ContextSize newest_context{0.58, 0.65, 0.75};

constexpr std::string_view public_log = "a log in a public repository";
constexpr std::string_view lambda_log = "github.com/lambdal/deeplearning-benchmark";
constexpr std::string_view unsloth_banner = "github.com/unslothai/notebooks";
constexpr std::string_view unsourced = "unsourced";

// name, chip, GB on the box, GiB in CUDA, compute capability, TFLOP/s, GB/s, context, source, form, needs its size
constexpr std::array all_cards{
    Card{"P100-16GB", "p100", 16, 15.89, 60, 0, 732, unknown_context, public_log},
    Card{"V100-16GB", "v100", 16, 15.78, 70, 125, 900, unknown_context, lambda_log, "", true},
    Card{"V100-32GB", "v100", 32, 31.75, 70, 125, 900, unknown_context, "github.com/deepspeedai/DeepSpeed/issues/3312",
         "", true},
    Card{"T4", "t4", 16, 14.56, 75, 65, 320, turing_context, unsloth_banner},
    Card{"RTX2080Ti", "2080ti", 11, 10.76, 75, 54, 616, turing_context, lambda_log},
    Card{"A10", "a10", 24, 21.99, 86, 125, 600, small_context, public_log},
    Card{"A10G", "a10g", 24, 22.06, 86, 70, 600, small_context, public_log},
    Card{"A40", "a40", 48, 44.56, 86, 149.7, 696, large_context, lambda_log},
    Card{"L4", "l4", 24, 22.04, 89, 121, 300, small_context, public_log},
    Card{"L40S", "l40s", 48, 44.40, 89, 362, 864, large_context, public_log},
    Card{"A100-40GB", "a100", 40, 39.39, 80, 312, 1555, large_context, "github.com/huggingface/peft/issues/1703", "",
         true},
    Card{"A100-80GB", "a100", 80, 79.15, 80, 312, 2039, large_context, "github.com/stas00/ml-engineering", "", true},
    Card{"A100-80GB-PCIe", "a100", 80, 79.15, 80, 312, 1935, large_context, "github.com/ekondis/mixbench/issues/47",
         "pcie", true},
    Card{"A800-80GB", "a800", 80, 79.15, 80, 312, 2000, large_context, public_log},
    Card{"H100", "h100", 80, 79.10, 90, 989, 3350, newest_context, "github.com/huggingface/trl/issues/3172"},
    Card{"H100-PCIe", "h100", 80, 79.11, 90, 756, 2000, newest_context, public_log, "pcie"},
    Card{"H100-NVL", "h100", 94, 93.09, 90, 835, 3900, newest_context, public_log, "nvl"},
    Card{"H100-96GB", "h100", 96, 95.00, 90, 835, 2400, newest_context, unsourced},
    Card{"H800", "h800", 80, 79.10, 90, 989, 3350, newest_context, unsourced},
    Card{"H20", "h20", 96, 95.00, 90, 148, 4096, newest_context, public_log},
    Card{"H200", "h200", 141, 139.72, 90, 989, 4800, newest_context, "github.com/liziniu/GEM/issues/4"},
    Card{"GH200-96GB", "gh200", 96, 94.50, 90, 989, 4000, newest_context, public_log},
    Card{"B200", "b200", 180, 178.35, 100, 2250, 7700, newest_context, "github.com/stas00/ml-engineering"},
    Card{"B300", "b300", 288, 267.69, 103, 2250, 7750, newest_context, public_log},
    Card{"GB10", "gb10 dgxspark spark", 128, 121.69, 121, 100, 273, unknown_context,
         "github.com/MiaAI-Lab/GLM-5.3-Flash-EXL3-2x-DGX-Sparks/issues/47"},
    Card{"RTX3060", "3060", 12, 11.66, 86, 25, 360, small_context, public_log},
    Card{"RTX3080", "3080", 10, 9.68, 86, 60, 760, small_context, "github.com/huggingface/trl/issues/3436"},
    Card{"RTX3080Ti", "3080ti", 12, 11.76, 86, 68, 912, small_context, public_log},
    Card{"RTX3090", "3090", 24, 23.56, 86, 71, 936, middle_context, public_log},
    Card{"RTX4060Ti-16GB", "4060ti", 16, 15.57, 89, 44, 288, small_context, public_log, "", true},
    Card{"RTX4070", "4070", 12, 11.71, 89, 58, 504, small_context, public_log},
    Card{"RTX4080", "4080", 16, 15.67, 89, 97, 717, middle_context, public_log},
    Card{"RTX4090", "4090", 24, 23.53, 89, 165, 1008, large_context, public_log},
    Card{"RTX5060Ti-16GB", "5060ti", 16, 15.45, 120, 47, 448, small_context, "github.com/Luce-Org/lucebox/issues/407",
         "", true},
    Card{"RTX5090", "5090", 32, 31.36, 120, 209.5, 1792, newest_context, public_log},
    Card{"RTX-A4000", "a4000", 16, 15.74, 86, 77, 448, small_context, lambda_log},
    Card{"RTX-A5000", "a5000", 24, 23.55, 86, 111, 768, middle_context, public_log},
    Card{"RTX-A6000", "a6000", 48, 47.53, 86, 155, 768, large_context,
         "github.com/ultralytics/ultralytics/issues/19084"},
    Card{"RTX6000Ada", "6000ada", 48, 47.48, 89, 364, 960, large_context, public_log},
    Card{"RTX-PRO-6000", "pro6000", 96, 94.97, 120, 468, 1792, newest_context, "github.com/antirez/ds4/issues/431"},
    Card{"MI250", "mi250 mi250x", 64, 63.98, 80, 181, 1640, unknown_context, public_log},
    Card{"MI300X", "mi300x", 192, 191.69, 80, 1307, 5300, unknown_context, unsloth_banner},
};

constexpr std::array all_machines{
    // AWS, from github.com/aws/karpenter-provider-aws.
    Machine{"g4dn.xlarge", "1xT4", 16},
    Machine{"g4dn.12xlarge", "4xT4", 192},
    Machine{"g5.xlarge", "1xA10G", 16},
    Machine{"g5.2xlarge", "1xA10G", 32},
    Machine{"g5.12xlarge", "4xA10G", 192},
    Machine{"g5.48xlarge", "8xA10G", 768},
    Machine{"g6.xlarge", "1xL4", 16},
    Machine{"g6.2xlarge", "1xL4", 32},
    Machine{"g6.12xlarge", "4xL4", 192},
    Machine{"g6.48xlarge", "8xL4", 768},
    Machine{"g6e.xlarge", "1xL40S", 32},
    Machine{"g6e.2xlarge", "1xL40S", 64},
    Machine{"g6e.12xlarge", "4xL40S", 384},
    Machine{"g6e.48xlarge", "8xL40S", 1536},
    Machine{"g7e.2xlarge", "1xRTX-PRO-6000", 64},
    Machine{"g7e.12xlarge", "2xRTX-PRO-6000", 512},
    Machine{"g7e.48xlarge", "8xRTX-PRO-6000", 2048},
    Machine{"p3dn.24xlarge", "8xV100-32GB", 768},
    Machine{"p4d.24xlarge", "8xA100-40GB", 1152},
    Machine{"p4de.24xlarge", "8xA100-80GB", 1152},
    Machine{"p5.4xlarge", "1xH100", 256},
    Machine{"p5.48xlarge", "8xH100", 2048},
    Machine{"p5e.48xlarge", "8xH200", 2048},
    Machine{"p5en.48xlarge", "8xH200", 2048},
    Machine{"p6-b200.48xlarge", "8xB200", 2048},
    Machine{"p6-b300.48xlarge", "8xB300", 4096},
    // Google Cloud, from github.com/Cyclenerd/google-cloud-pricing-cost-calculator. The cards of a2 and g2 are
    // unsourced.
    Machine{"a2-highgpu-1g", "1xA100-40GB", 85},
    Machine{"a2-highgpu-2g", "2xA100-40GB", 170},
    Machine{"a2-highgpu-4g", "4xA100-40GB", 340},
    Machine{"a2-highgpu-8g", "8xA100-40GB", 680},
    Machine{"a2-ultragpu-1g", "1xA100-80GB", 170},
    Machine{"a2-ultragpu-2g", "2xA100-80GB", 340},
    Machine{"a2-ultragpu-4g", "4xA100-80GB", 680},
    Machine{"a2-ultragpu-8g", "8xA100-80GB", 1360},
    Machine{"a3-highgpu-1g", "1xH100", 234},
    Machine{"a3-highgpu-2g", "2xH100", 468},
    Machine{"a3-highgpu-4g", "4xH100", 936},
    Machine{"a3-highgpu-8g", "8xH100", 1872},
    Machine{"a2-megagpu-16g", "16xA100-40GB", 1360},
    Machine{"a3-megagpu-8g", "8xH100", 1872},
    Machine{"a3-ultragpu-8g", "8xH200", 2952},
    Machine{"a4-highgpu-8g", "8xB200", 3968},
    Machine{"g2-standard-4", "1xL4", 16},
    Machine{"g2-standard-8", "1xL4", 32},
    Machine{"g2-standard-48", "4xL4", 192},
    Machine{"g2-standard-96", "8xL4", 384},
    Machine{"dgx-spark", "1xGB10", 121.69},
    // Colab and Kaggle, from banners in public notebooks. The high-RAM A100 and Kaggle's count of T4s are unsourced.
    Machine{"colab-t4", "1xT4", 12.7},
    Machine{"colab-t4-high-ram", "1xT4", 51},
    Machine{"colab-l4", "1xL4", 53},
    Machine{"colab-a100", "1xA100-40GB", 83.5},
    Machine{"colab-a100-high-ram", "1xA100-80GB", 167},
    Machine{"kaggle-t4", "2xT4", 31.4},
    Machine{"kaggle-p100", "1xP100-16GB", 31.4},
};

}  // namespace

std::span<const Card> cards() { return all_cards; }
std::span<const Machine> machines() { return all_machines; }

bool has_nvlink(const Card& card) {
  return card.form != "pcie" && has_word("p100 v100 a100 a800 h100 h800 h20 h200 gh200 b200 b300 mi250 mi250x mi300x",
                                         split(card.chip, " ").front());
}

}  // namespace willfit
