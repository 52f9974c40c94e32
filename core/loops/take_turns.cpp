// verl's trainer/ppo/ray_trainer.py, and OpenRLHF's trainer/ppo_trainer.py. Processes that share a card are simulated
// with one allocator, since each gives its cache back before the next one's turn.
#include "loops/take_turns.h"

#include <algorithm>

#include "loops/turn_engine.h"
#include "loops/worker.h"
#include "megatron/options.h"

namespace willfit {
namespace {

using State = Worker::State;

// The second step's engine wakes beside the optimizer's state.
constexpr int64_t fewest_turn_steps = 2;
constexpr int64_t most_turn_steps = 3;

void add_work(Work& sum, const Work& work, double times) {
  sum.flops += times * work.flops;
  sum.bytes_moved += times * work.bytes_moved;
  sum.bytes_sent += times * work.bytes_sent;
  sum.bytes_offloaded += times * work.bytes_offloaded;
}

const Job& first_on_watched_cards(const Job& job, const Turns& turns) {
  return model_of(job, *std::ranges::find(turns.roles, turns.watched, &Role::cards));
}

class TurnTaker {
 public:
  TurnTaker(const Job& job, const Turns& turns, Device& device, const RunOptions& options)
      : job_(job),
        turns_(turns),
        options_(options),
        process_(device, job.cuda, first_on_watched_cards(job, turns).parallelism, options.trace),
        runtime_(process_.runtime),
        card_(process_.watched()) {}

  Outcome run() {
    load();
    for (int64_t done = 1; done <= (options_.folds ? most_turn_steps : options_.steps); ++done) {
      const int64_t before = card_.peaks().reserved;
      step();
      if (options_.folds && done >= fewest_turn_steps && card_.peaks().reserved == before) break;
    }
    for (const Seat& seat : seats_) {
      if (!turns_.saves || !seat.role.training) continue;
      process_.enter(Phase::save);
      seat.worker->unpark(State::weights);
      seat.worker->save();
      leave(seat);
    }
    if (engine_) outcome_.engine = engine_->figures();
    outcome_.model = actor_ ? actor_->summary() : summarize_model(job_);
    outcome_.peaks = card_.peaks();
    outcome_.resident = outcome_.peaks.allocated - passing();
    outcome_.device_peak = card_.device().peak();
    outcome_.failure = card_.device().failure();
    outcome_.host = process_.host.peaks();
    return outcome_;
  }

 private:
  struct Seat {
    const Role& role;
    std::shared_ptr<Worker> worker;  // a reference may have the actor's
  };

  void open_contexts() {
    const auto open = [&](int64_t count, const Spread& gib) {
      const Layout layout({count, from_gib(gib.at(turns_.luck))}, DType::uint8);
      const Label label{.op = "other processes' CUDA contexts", .part = Part::workspace};
      lasting_.push_back(runtime_.empty_in(card_.direct(), layout, label));
    };
    if (turns_.roles_are_processes) open(turns_.count_roles() - 1, turns_.role_context_gib);
    if (turns_.engines_are_processes) open(turns_.count_engines(), turns_.engine_context_gib);
  }

  void start(std::unique_ptr<RunningEngine>& running, const std::optional<TurnEngine>& engine, bool is_first) {
    if (!engine || engine->starts_first != is_first || turns_.count_engines() == 0) return;
    running = start_engine(job_, *engine, turns_.luck, process_);
    running->sleep();
    process_.enter(Phase::load);
  }

  void load() {
    open_contexts();
    start(engine_, turns_.engine, true);
    for (const Role& role : turns_.roles) {
      if (role.cards != turns_.watched) continue;
      const bool is_actor = role.kind == Role::Kind::actor;
      const int64_t before = card_.peaks().allocated;
      seats_.push_back({role, role.model || is_actor ? make_worker(job_, role, process_, options_.folds) : actor_});
      if (is_actor) actor_ = seats_.back().worker;
      if (card_.peaks().allocated > before) outcome_.peak_role = role.kind;
      if (role.swaps_with_reference)  // and the actor's own meanwhile
        lasting_.push_back(copies_on_host(*seats_.back().worker, 2, "reference weights"));
      leave(seats_.back());
    }
    start(reward_engine_, turns_.reward_engine, false);
    start(engine_, turns_.engine, false);
  }

  Tensor copies_on_host(Worker& worker, int64_t count, const char* name) {
    const int64_t shares =
        job_.megatron ? process_.ranks / job_.megatron->degrees.data : process_.ranks / job_.parallelism.tensor.ranks;
    return runtime_.empty_in(process_.host.each_rank(), {{count, worker.summary().weight_bytes / shares}, DType::uint8},
                             {.op = name, .part = Part::weights});
  }

  Tensor replayed_routes(const Role& role, const Batches& batches) {
    const Architecture& model = job_.architecture;
    if (role.kind != Role::Kind::actor || turns_.route_bytes == 0 || model.experts.count == 0) return {};
    const int64_t tokens = ceil_div(batches.rows * batches.tokens, shares_of_row(job_, role));
    const int64_t layers = std::ranges::count(model.experts.in_layer, true);
    return runtime_.empty({{tokens, layers, model.experts.chosen * turns_.route_bytes}, DType::uint8},
                          "replayed routes");
  }

  void leave(const Seat& seat) {
    const Role& role = seat.role;
    if (role.parks_weights) {
      seat.worker->park(State::weights);
      seat.worker->park(State::gradients);
    }
    if (role.parks_optimizer) seat.worker->park(State::optimizer);
    if (role.parks_weights || turns_.empties_cache) card_.empty_cache();
  }

  // The outcome's work is for one row of a rank's update.
  void step() {
    outcome_.micro_batch = {};
    if (engine_) {
      hand_over();
      serve(*engine_, Phase::rollout, job_.rows.tokens);
    }
    if (reward_engine_) {
      card_.empty_cache();
      reward_engine_->wake();
      serve(*reward_engine_, Phase::score, job_.rows.tokens + job_.new_tokens());
    }
    for (const Seat& seat : seats_) {
      if (const auto& size = seat.role.scoring) take_turn(seat, Phase::score, *size);
    }
    for (const Role::Kind kind : {Role::Kind::critic, Role::Kind::actor}) {
      for (const Seat& seat : seats_) {
        const auto& size = seat.role.training;
        if (seat.role.kind == kind && size) take_turn(seat, Phase::forward, *size);
      }
    }
  }

  void hand_over() {
    using Parks = HandOver::Parks;
    const HandOver& way = turns_.hand_over;
    const auto park_at = [&](Parks moment) {
      if (way.parks != moment || !turns_.actor().parks_weights) return;
      actor_->park(State::weights);
      card_.empty_cache();
    };
    const auto wake = [&] { way.wakes_cache_too ? engine_->wake() : engine_->wake_weights(); };
    process_.enter(Phase::wake);
    card_.empty_cache();
    if (way.parks == Parks::before_sending) wake();
    if (way.parks != Parks::throughout) actor_->unpark(State::weights);
    {
      const Tensor backup = way.backs_up ? copies_on_host(*actor_, 1, "weights before merging") : Tensor();
      const std::vector<Tensor> held = actor_->collect_weights(way.holds);
      card_.empty_cache();
      park_at(Parks::before_wake);
      wake();
      park_at(Parks::before_sending);
      const auto part = counted_as(runtime_, Part::weight_copies);
      const Tensor bucket = runtime_.empty({{way.bucket_bytes}, DType::uint8}, "bucket of weights for the engine");
      if (process_.ranks > 1 && (!job_.lora || way.merges))
        runtime_.scratch(actor_->largest_weight_bytes(), "a whole weight for the engine");
    }
    park_at(Parks::after_sending);
    card_.empty_cache();
    engine_->wake();
  }

  void serve(RunningEngine& engine, Phase phase, int64_t tokens) {
    process_.enter(phase);
    engine.serve(ceil_div(turns_.rows, process_.ranks), tokens);
    engine.sleep();
  }

  void take_turn(const Seat& seat, Phase phase, const MicroBatch& size) {
    const Role& role = seat.role;
    Worker& worker = *seat.worker;
    const int64_t peak_before = card_.peaks().allocated;
    process_.enter(phase);
    worker.unpark(State::weights);
    const bool scores = phase == Phase::score;
    if (!scores) {
      worker.unpark(State::gradients);
      worker.unpark(State::optimizer);
    }
    const int64_t standing = card_.allocated();
    const int64_t rows = scores ? turns_.rows : role.rows_in_update;
    const Batches batches = batches_of(job_, role, size, rows);
    Tensor routes = replayed_routes(role, batches);
    runtime_.work = {};
    if (scores) worker.score(batches, role.kind == Role::Kind::reference);
    const Work work = scores ? runtime_.work : worker.train(batches);
    add_work(outcome_.micro_batch, work,
             static_cast<double>(batches.count * process_.ranks) / static_cast<double>(rows));
    runtime_.work = {};
    routes.reset();
    if (!scores) {
      process_.enter(Phase::optimizer);
      worker.step();
      if (role.kind == Role::Kind::actor) standing_ = standing;
    }
    if (card_.peaks().allocated > peak_before) {
      outcome_.peak_role = role.kind;
      peak_turn_ = &size;
    }
    if (peak_turn_ == &size) standing_at_peak_ = standing;  // the last step's, which has the optimizer's state
    leave(seat);
    if (role.kind == Role::Kind::actor && !scores) outcome_.update = runtime_.work;
  }

  // What comes and goes in a turn, which is what the evidence leaves in doubt. Where an engine's peak is far above the
  // roles', that doubt cannot reach it.
  int64_t passing() const {
    const Peaks& peaks = card_.peaks();
    int64_t highest = 0;
    for (const Phase phase : {Phase::score, Phase::forward, Phase::backward, Phase::optimizer}) {
      highest = std::max(highest, peaks.phases[static_cast<size_t>(phase)].value_or(Peaks::InPhase{}).allocated);
    }
    if (highest == peaks.allocated) return highest - (standing_at_peak_ > 0 ? standing_at_peak_ : standing_);
    const int64_t in_turn = highest - standing_;
    return peaks.allocated - highest > in_turn / 10 ? 0 : in_turn;
  }

  const Job& job_;
  const Turns& turns_;
  RunOptions options_;
  Process process_;
  Runtime& runtime_;
  Context& card_;
  std::vector<Tensor> lasting_;
  std::vector<Seat> seats_;
  std::shared_ptr<Worker> actor_;
  std::unique_ptr<RunningEngine> engine_;
  std::unique_ptr<RunningEngine> reward_engine_;
  int64_t standing_ = 0;  // allocated as the actor began to train
  const MicroBatch* peak_turn_ = nullptr;
  int64_t standing_at_peak_ = 0;
  Outcome outcome_;
};

}  // namespace

Outcome take_turns(const Job& job, const Turns& turns, Device& device, const RunOptions& options) {
  return TurnTaker(job, turns, device, options).run();
}

}  // namespace willfit
