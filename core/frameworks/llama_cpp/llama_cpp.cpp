// llama.cpp's own programs, and llama-cpp-python. Their flags are those of common/arg.cpp.
#include "frameworks/llama_cpp/llama_cpp.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/gguf_lookup.h"

namespace willfit {
namespace {

constexpr int64_t longest_context = 1 << 24;

// From each of these releases of llama-cpp-python on, a build of about its date.
constexpr auto bundled_builds = std::to_array<std::pair<Version, int>>({
    {{0, 2, 72}, 2824},
    {{0, 2, 80}, 3270},
    {{0, 3, 2}, 4100},
    {{0, 3, 10}, 5800},
    {{0, 3, 15}, 6100},
    {{0, 3, 17}, 8450},
    {{0, 3, 23}, 9100},
    {{0, 3, 28}, 9550},
    {{0, 3, 38}, newest_llama_cpp.major},
});

std::string program_name(const Command& command) {
  std::string name = command.program.empty() ? "" : lower(file_name(command.program.front()));
  if (name.ends_with(".exe")) name.resize(name.size() - 4);
  return name;
}

LlamaProgram program_of(const Command& command) {
  const std::string name = program_name(command);
  if (command.entry == "Llama") return LlamaProgram::python;
  if (script_of(command) == "llama_cpp.server") return LlamaProgram::python_server;
  if (name == "llama-bench") return LlamaProgram::bench;
  if (name == "llama-cli") return LlamaProgram::chat;
  return name.empty() || name.ends_with("server") ? LlamaProgram::server : LlamaProgram::tool;
}

bool is_python(LlamaProgram program) {
  return program == LlamaProgram::python || program == LlamaProgram::python_server;
}

Version read_build(Reader& reader, GgmlJob& job, LlamaProgram program) {
  job.package = is_python(program) ? "llama-cpp-python" : "llama.cpp";
  if (!is_python(program)) return settle_version(reader, job.package, oldest_llama_cpp, newest_llama_cpp);
  const Version release =
      settle_version(reader, job.package, bundled_builds.front().first, bundled_builds.back().first);
  Version build;
  for (const auto& [since, number] : bundled_builds) {
    if (release >= since) build = {number};
  }
  return build;
}

GgufName read_name(Reader& reader) {
  Settings& settings = reader.settings;
  const Named repository = find_option(reader, {"hf hf_repo hfr repo_id hf_model_repo_id", "LLAMA_ARG_HF_REPO"});
  const Named file = find_option(reader, {"hf_file hff filename", "LLAMA_ARG_HF_FILE"});
  const Named model = find_option(reader, {"model m model_path model_url mu", "LLAMA_ARG_MODEL"});
  if (settings.has(repository.name)) {
    const std::string path = settings.spelling(settings.has(file.name) ? file.name : model.name);
    return {.setting = repository, .repository = settings.spelling(repository.name), .path = path};
  }
  if (!settings.has(model.name) && reader.request.model.empty()) {
    reader.need("model", "FILE.gguf");
    reader.stop_if_missing();
  }
  return parse_gguf_name(settings.word(model.name).value_or(""), model, reader.sources);
}

void read_projector(Reader& reader, const GgufName& name, GgmlModel& model) {
  const Named setting = find_option(reader, {"mmproj mm clip_model_path", "LLAMA_ARG_MMPROJ"});
  const std::string path = reader.settings.spelling(setting.name);
  if (!reader.settings.flag("mmproj_offload").value_or(true) || path == "false") return;
  FilePlace file{"", path};
  if (path.empty() && !name.repository.empty()) {  // it comes along from the hub
    file.repository = name.repository.substr(0, name.repository.find(':'));
    for (const std::string& other : reader.sources.file_names({file.repository, ""})) {
      if (file.path.empty() && other.find("mmproj") != std::string::npos) file.path = other;
    }
  }
  if (file.path.empty()) return;
  if (const auto header = read_gguf(reader.sources, file)) {
    model.projector_bytes = GgmlLayer{.tensors = header->tensors}.bytes();
  } else {
    reader.out.unmodelled.push_back(text("the vision projector {}, which is not here", file.path));
  }
}

// A switch that has a name for each direction, as --kv-offload and -nkvo.
bool is_on(Reader& reader, const EngineOption& on, const EngineOption& off, bool usually) {
  const bool is_off = reader.settings.flag(find_option(reader, off).name).value_or(false);
  return reader.settings.flag(find_option(reader, on).name).value_or(usually) && !is_off;
}

void read_cache(Reader& reader, LlamaProgram program, const LlamaCppHabits& habits, GgmlRun& run) {
  const Named flash = find_option(reader, {"flash_attn fa", "LLAMA_ARG_FLASH_ATTN"});
  const std::string chosen = reader.settings.loose_choice(flash.name, "on off auto true no 1 0 -1 0,1 1,0");
  const bool by_default = habits.flash_attention && program != LlamaProgram::bench && !is_python(program);
  run.flash_attention = chosen.empty() ? by_default : has_word("on auto true 1 -1", chosen);

  const Named values = find_option(reader, {"cache_type_v ctv type_v", "LLAMA_ARG_CACHE_TYPE_V"});
  run.key_type = &read_cache_type(reader, find_option(reader, {"cache_type_k ctk type_k", "LLAMA_ARG_CACHE_TYPE_K"}));
  run.value_type = &read_cache_type(reader, values);
  if (run.value_type->is_quantized() && !run.flash_attention) {
    reader.refuse(values, "llama.cpp cannot quantise the cache's values without flash attention.",
                  "Turn flash attention on, or quantise only the keys.");
  }
  run.keeps_whole_window_cache =
      reader.settings.flag(find_option(reader, {"swa_full", "LLAMA_ARG_SWA_FULL"}).name).value_or(is_python(program));
  run.offloads_cache = is_on(reader, {"kv_offload kvo offload_kqv", "LLAMA_ARG_KV_OFFLOAD"},
                             {"nkvo no_kv_offload", "LLAMA_ARG_NO_KV_OFFLOAD"}, true);
  run.offloads_ops = is_on(reader, {"op_offload"}, {"nopo no_op_offload"}, true);
}

int64_t read_context(Reader& reader, LlamaProgram program, const LlamaCppHabits& habits, GgmlJob& job) {
  const auto count = [&](const Named& setting, int64_t usual) {
    return largest_count(reader, setting, 0, longest_context).value_or(usual);
  };
  if (program == LlamaProgram::bench) {
    job.context = find_option(reader, {"n_prompt p"});
    const int64_t longest = std::max(count(job.context, 512), count(find_option(reader, {"n_gen n"}), 128));
    return std::max<int64_t>(longest + count(find_option(reader, {"n_depth d"}), 0), 1);
  }
  job.context = find_option(reader, {"ctx_size c n_ctx", "LLAMA_ARG_CTX_SIZE"});
  const int64_t in_python = program == LlamaProgram::python ? 512 : 2048;
  const int64_t context = count(job.context, is_python(program) ? in_python : habits.context);
  return context == 0 ? job.model.positions : context;
}

void read_batches(Reader& reader, LlamaProgram program, const LlamaCppHabits& habits, GgmlRun& run) {
  Settings& settings = reader.settings;
  const auto count = [&](const EngineOption& option, int64_t usual) {
    return largest_count(reader, find_option(reader, option), 1, 1 << 20).value_or(usual);
  };
  run.micro_batch = std::min(count({"batch_size b n_batch", "LLAMA_ARG_BATCH"}, is_python(program) ? 512 : 2048),
                             count({"ubatch_size ub n_ubatch", "LLAMA_ARG_UBATCH"}, 512));
  const int64_t slots =
      settings.count(find_option(reader, {"parallel np", "LLAMA_ARG_N_PARALLEL"}).name, -1, 256).value_or(-1);
  const bool is_automatic = slots < 0 && program == LlamaProgram::server && habits.server_shares_four_slots;
  run.sequences = is_automatic ? 4 : std::max<int64_t>(slots, 1);
  run.shares_cache = is_on(reader, {"kv_unified kvu", "LLAMA_ARG_KV_UNIFIED"}, {"no_kvu"}, false) || is_automatic ||
                     !habits.gives_sequences_own_caches;
  const bool embeds = settings.flag(find_option(reader, {"embedding embeddings"}).name).value_or(false);
  run.limits_outputs =
      habits.server_limits_outputs && !embeds && (program == LlamaProgram::server || program == LlamaProgram::chat);
}

void read_host_use(Reader& reader, LlamaProgram program, const LlamaCppHabits& habits, GgmlJob& job) {
  Settings& settings = reader.settings;
  const std::string mode = settings.spelling(find_option(reader, {"load_mode lm", "LLAMA_ARG_LOAD_MODE"}).name);
  const bool maps = is_on(reader, {"mmap mmp use_mmap", "LLAMA_ARG_MMAP"}, {"no_mmap", "LLAMA_ARG_NO_MMAP"}, true);
  const bool locks = settings.flag(find_option(reader, {"mlock use_mlock", "LLAMA_ARG_MLOCK"}).name).value_or(false);
  job.maps_weights = maps && !locks && (mode.empty() || has_word("auto mmap", mode));

  const Named cache = find_option(reader, {"cache_ram cram", "LLAMA_ARG_CACHE_RAM"});
  const int64_t mib = settings.count(cache.name, -1, 1 << 30).value_or(8192);
  if (program == LlamaProgram::server && habits.server_caches_prompts && mib != 0 && reader.out.host_ram > 0) {
    reader.out.unmodelled.push_back(text("old prompts that the server keeps in RAM, {} (--cache-ram)",
                                         mib < 0 ? "without limit" : "up to " + format_bytes(mib * MiB)));
  }
  if (reader.variable("GGML_CUDA_ENABLE_UNIFIED_MEMORY")) {
    reader.out.unmodelled.emplace_back("GGML_CUDA_ENABLE_UNIFIED_MEMORY, which lets buffers spill into RAM");
  }
}

void read(Reader& reader, const Command& command) {
  const LlamaProgram program = program_of(command);
  const std::string name = program_name(command);
  GgmlJob job{.program = is_python(program)          ? "llama-cpp-python"
                         : name.starts_with("llama") ? name
                                                     : "llama.cpp",
              .layers_flag = is_python(program) ? "n_gpu_layers=" : "-ngl ",
              .context_flag = is_python(program)               ? "n_ctx="
                              : program == LlamaProgram::bench ? "-p "
                                                               : "-c ",
              .smaller_cache = is_python(program) ? "flash_attn=True, type_k=8, type_v=8"
                                                  : "flash attention and -ctk q8_0 -ctv q8_0"};
  if (name.empty() && !is_python(program)) reader.assume("It runs as llama-server. For another way, give the command.");
  const LlamaCppHabits habits = llama_cpp_habits(read_build(reader, job, program));
  reader.refuse_methods("rpc rpc_servers");
  const GgufName model = read_name(reader);
  job.model = read_gguf_model(reader, model);
  read_projector(reader, model, job.model);
  if (habits.has_experts_flag && !is_python(program)) job.experts_flag = "--n-cpu-moe ";
  job.run.code = habits.code;
  job.run.context = read_context(reader, program, habits, job);
  read_batches(reader, program, habits, job.run);
  read_cache(reader, program, habits, job.run);
  read_host_use(reader, program, habits, job);
  place_llama_cpp(reader, command, program, habits, job);
  serve_with_ggml(reader, std::move(job));
}

bool recognises(const Command& command, std::string_view script, const Settings& settings) {
  const std::string name = program_name(command);
  const bool has_gguf = std::ranges::any_of(settings.unused(), [](const Settings::Setting& setting) {
    const auto* path = setting.value.get<std::string>();
    return has_word("m model model_path", setting.name) && path && names_gguf(*path);
  });
  return command.entry == "Llama" || script == "llama_cpp.server" ||
         has_word("llama-bench llama-cli llama-completion llama-mtmd-cli llama-server", name) ||
         ((name.empty() || has_word("main server", name)) && has_gguf && command.entry.empty());
}

}  // namespace

const GgmlType& read_cache_type(Reader& reader, const Named& setting) {
  const auto number = parse_number(reader.settings.spelling(setting.name));  // llama-cpp-python takes ggml's numbers
  if (const GgmlType* type =
          number && *number >= 0 && *number < 64 ? ggml_type_with_id(static_cast<int64_t>(*number)) : nullptr) {
    return *type;
  }
  const std::string name = reader.settings.loose_choice(setting.name, "f16 f32 bf16 q8_0 q5_1 q5_0 q4_1 q4_0 iq4_nl");
  return ggml_type(name.empty() ? "f16" : name);
}

std::optional<int64_t> largest_count(Reader& reader, const Named& setting, int64_t least, int64_t most) {
  const auto items = split(reader.settings.spelling(setting.name), ",");
  if (items.size() > 1) {
    const auto size = [](const std::string& item) { return parse_number(item).value_or(1e30); };
    reader.settings.rewrite(setting.name, std::ranges::max(items, {}, size));
  }
  return reader.settings.count(setting.name, least, most);
}

const Framework llama_cpp{
    .name = "llama.cpp",
    .harmless =
        "a alias api_key* cb chat_* cnv color cont_batching context_shift conversation cache_reuse draft draft_m* "
        "draft_n* draft_p* spec_draft_n_m* spec_draft_p_* spec_ngram* e escape f file "
        "frequency_penalty grammar* hf_token host i ignore_eos interactive* jinja keep log_* lv metrics min_p "
        "mirostat* n n_predict n_threads* numa o offline output p perf port predict presence_penalty prio "
        "prompt r reasoning* repeat_* repetitions reverse_prompt rope_* s simple_io single_turn slots st sys "
        "system_prompt* t tb temp* threads* timeout top_* v verbose* warmup webui yarn_* repack max_tokens stop",
    .recognises = recognises,
    .read = read};

}  // namespace willfit
