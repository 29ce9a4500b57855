// A segment that no tile holds is taken in passes, one for each reduction that waits for another. A pass
// computes again what it needs of the edges, so no memory grows with the segment.
#include "cpu/program/machine.h"

namespace segops::cpu::SEGOPS_ISA::program {
namespace {

constexpr int64_t kPieceEdges = 2048;

struct Piece {
  size_t long_number;
  int64_t begin, end;
};

// Empty if the pass has nothing to do.
std::vector<char> needed_in(const Steps& steps, int pass) {
  std::vector<char> needed(steps.all.size());
  bool has_work = false;
  for (int k : steps.stages[static_cast<int>(Stage::kWithEdges)]) {
    const Step& step = steps.all[k];
    has_work |= needed[k] =
        is_reduction(step.opcode) ? step.pass == pass + 1 : step.result >= 0 && step.pass == pass;
  }
  for (size_t k = needed.size(); k--;) {
    const Step& step = steps.all[k];
    if (!needed[k] || (is_reduction(step.opcode) && step.pass <= pass)) continue;
    for (int i = 0; i < step.arity; ++i) needed[step.operands[i]] = true;
  }
  return has_work ? needed : std::vector<char>();
}

}  // namespace

void run_long_segments(Context& context, Job& job) {
  const Steps& steps = job.steps;
  const std::vector<int>& with_edges = steps.stages[static_cast<int>(Stage::kWithEdges)];
  std::vector<Piece> pieces;
  std::vector<size_t> first_pieces;
  int64_t edges = 0;
  for (int64_t segment = 0; !with_edges.empty() && segment < job.runs.count; ++segment) {
    if (job.runs.length(segment) <= steps.most_edges) continue;
    first_pieces.push_back(pieces.size());
    for (int64_t p = job.runs.offsets[segment], end = job.runs.offsets[segment + 1]; p < end;
         p += kPieceEdges) {
      pieces.push_back({job.long_segments.size(), p, lesser(p + kPieceEdges, end)});
    }
    job.long_segments.push_back(segment);
    edges += job.runs.length(segment);
  }
  if (pieces.empty()) return;
  first_pieces.push_back(pieces.size());

  job.reduced_at.resize(steps.all.size());
  int last_pass = 0;
  for (int k : with_edges) {
    job.reduced_at[k] = job.reduced_width;
    if (is_reduction(steps.all[k].opcode)) job.reduced_width += steps.all[k].width;
    last_pass = greater(last_pass, steps.all[k].pass);
  }
  const int64_t width = job.reduced_width, count = pieces.size(), long_count = job.long_segments.size();
  job.reduced = context.scratch<float>(long_count * width);
  double* partials = context.scratch<double>(count * width);
  const int64_t tasks = lesser(count, task_count(edges * steps.edge_cost));
  for (int pass = 0; pass <= last_pass; ++pass) {
    const std::vector<char> needed = needed_in(steps, pass);
    if (needed.empty()) continue;
    context.parallel(tasks, [&](int64_t task) {
      Machine machine(job);
      for (int64_t k = task; k < count; k += tasks) {
        machine.run_piece(pieces[k].long_number, pieces[k].begin, pieces[k].end, pass, needed,
                          partials + k * width);
      }
    });
    context.parallel_ranges(long_count, count / long_count * width * 8, [&](int64_t begin, int64_t end) {
      for (int k : with_edges) {
        const Step& step = steps.all[k];
        if (!is_reduction(step.opcode) || step.pass != pass + 1) continue;
        for (int64_t number = begin; number < end; ++number) {
          double* whole = partials + first_pieces[number] * width + job.reduced_at[k];
          for (size_t piece = 1; piece < first_pieces[number + 1] - first_pieces[number]; ++piece) {
            combine(step, whole + piece * width, whole, false);
          }
          std::copy_n(whole, step.width, job.reduced + number * width + job.reduced_at[k]);
        }
      }
    });
  }
}

}  // namespace segops::cpu::SEGOPS_ISA::program
