#include <gmock/gmock.h>

#include "base/error.h"
#include "base/text.h"
#include "clusters/docker.h"
#include "clusters/gcsfuse.h"
#include "clusters/sizes.h"
#include "clusters/slurm.h"
#include "clusters/workload.h"
#include "settings/interpolation.h"

namespace willfit {
namespace {

std::vector<Word> words_in(std::string_view line) {
  std::vector<Word> words;
  for (const std::string& word : split(line, " ")) words.push_back({word});
  return words;
}

// Nodes, then the GPUs, tasks and GiB of each.
std::string slurm_gives(std::string_view flags) {
  Allocation given;
  apply_slurm(slurm_options(words_in(flags)), given);
  return text("{} {} {} {}", given.nodes.value, given.gpus.value, given.tasks.value, given.ram.value / GiB);
}

// YAML's flow style.
Workload manifest(const std::string& kind, const std::string& spec) {
  const Document document{"k.yaml", parse_override(text("{{apiVersion: v1, kind: {}, spec: {}}}", kind, spec))};
  const std::vector<std::string> lines;
  return read_kubernetes({document, lines}, std::nullopt);
}

TEST(ClusterSizes, OnlyKubernetesCountsInThousands) {
  EXPECT_EQ(parse_size("2GB", 1, ""), 2 * GiB);
  EXPECT_EQ(parse_size("2048", MiB, ""), 2 * GiB);
  EXPECT_EQ(parse_quantity("2G", ""), 2'000'000'000);
  EXPECT_EQ(parse_quantity("1.5Gi", ""), 1536 * MiB);
  for (const char* bad : {"", "Gi", "-1Gi", "2GB", "512m", "1e30"})
    EXPECT_THROW(parse_quantity(bad, ""), BadInput) << bad;
}

TEST(Slurm, EachSpellingComesToWhatANodeHas) {
  EXPECT_EQ(slurm_gives("-N2 --gres=tmp:9G,gpu:a40:4 --exclusive --mem 65536"), "2 4 0 64");
  EXPECT_EQ(slurm_gives("--nodes=2-4 --gpus=6 --mem-per-gpu=10G"), "2 3 0 30");
  EXPECT_EQ(slurm_gives("-n 16 --ntasks-per-node=8 --gpus-per-task=1 -c 4 --mem-per-cpu=2G"), "2 8 8 64");
  EXPECT_EQ(slurm_gives("-G h100:32 --cpus-per-gpu 2 --mem-per-cpu=1G"), "4 8 0 16");
  EXPECT_EQ(slurm_gives("--gres gpu --mem=0"), "1 1 0 0");
  EXPECT_EQ(slurm_gives("--mem-per-cpu=8G"), "1 0 0 0");
}

TEST(Slurm, APartitionNamesTheCardOnlyIfItIsOne) {
  for (const auto& [flags, card] : {std::pair{"-p gpu_h100", "gpu_h100"},
                                    {"-p batch", ""},
                                    {"-p h100 -G l40s:1", "l40s"},
                                    {"-C a100_80gb --gres=gpu:a100:1", "a100_80gb"}}) {
    Allocation given;
    apply_slurm(slurm_options(words_in(flags)), given);
    EXPECT_EQ(given.card.value, card);
  }
}

TEST(Docker, TheImageEndsItsFlags) {
  Allocation given;
  const DockerRun run =
      read_docker_run(words_in("docker run -ditp 80:80 --gpus count=3 -v ./m:/models/ image python -m 1g"), given)
          .value_or(DockerRun());
  EXPECT_EQ(run.length, 9);
  EXPECT_EQ(given.gpus.value, 3);
  EXPECT_FALSE(given.ram);
  EXPECT_EQ(run.outside("--model=/models/a /models2 /x/models"), "--model=./m/a /models2 /x/models");
  EXPECT_FALSE(read_docker_run(words_in("docker build -t a ."), given));
  EXPECT_EQ(requirement_of("example.org:5000/nvidia/nemo:24.07"), "nemo==24.07");
  EXPECT_EQ(requirement_of("vllm/vllm-openai:latest"), "");
}

TEST(Kubernetes, OnlyPodsThatWorkTogetherAreNodes) {
  const std::string pods = "template: {spec: {containers: [{resources: {limits: {nvidia.com/gpu: 4}}}]}}";
  const auto nodes = [](const Workload& workload) { return workload.allocation.nodes.value; };
  EXPECT_EQ(nodes(manifest("Deployment", text("{{replicas: 3, {}}}", pods))), 1);
  EXPECT_EQ(nodes(manifest("Job", text("{{parallelism: 3, {}}}", pods))), 3);
  EXPECT_EQ(nodes(manifest("PyTorchJob", text("{{all: {{Master: {{{0}}}, Worker: {{replicas: 3, {0}}}}}}}", pods))), 4);
  EXPECT_EQ(nodes(manifest("TrainJob", "{trainer: {numNodes: 5}}")), 5);
  EXPECT_THROW(manifest("Service", "{ports: []}"), BadInput);
}

TEST(Kubernetes, SharedMemoryIsSmallUnlessAVolumeEnlargesIt) {
  const auto shm = [](std::string_view volume) {
    return manifest(
               "Pod",
               text("{{containers: [{{volumeMounts: [{{name: s, mountPath: /dev/shm/}}]}}], volumes: [{}]}}", volume))
        .allocation.shm.value;
  };
  EXPECT_EQ(manifest("Pod", "{containers: [{name: a}]}").allocation.shm.value, 64 * MiB);
  EXPECT_EQ(shm("{name: s, emptyDir: {medium: Memory, sizeLimit: 2Gi}}"), 2 * GiB);
  EXPECT_EQ(shm("{name: s, emptyDir: {medium: Memory}}"), largest_size);
  EXPECT_EQ(shm("{name: s, hostPath: {path: /dev/shm}}"), 0);
  EXPECT_THROW(shm("{name: other}"), BadInput);
}

TEST(Gcsfuse, OnlyACacheInRamCounts) {
  const auto cached = [](std::string_view medium) {
    const std::string volumes = text("[{{name: gke-gcsfuse-cache, emptyDir: {{medium: {}}}}}, {}]", medium,
                                     "{csi: {volumeAttributes: {mountOptions: 'a,file-cache:max-size-mb:512'}}}");
    const Workload workload = manifest("Pod", text("{{containers: [{{name: a}}], volumes: {}}}", volumes));
    return workload.allocation.file_cache.value_or(FileCache{0}).most_bytes;
  };
  EXPECT_EQ(cached("Memory"), 512 * MiB);
  EXPECT_EQ(cached("null"), 0);
  EXPECT_FALSE(cache_of_command(words_in("--cache-dir /ssd bucket /data")));
  const auto cache = cache_of_command(words_in("--implicit-dirs bucket /data --cache-dir /dev/shm/c"));
  EXPECT_EQ(cache.value_or(FileCache{0}).most_bytes, largest_size);
}

}  // namespace
}  // namespace willfit
