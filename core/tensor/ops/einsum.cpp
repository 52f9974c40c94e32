// ATen's Linear.cpp: einsum and sumproduct_pair.
#include <utility>

#include "tensor/autocast.h"
#include "tensor/op.h"
#include "tensor/scan_ops.h"

namespace willfit {
namespace {

struct Operand {
  Tensor tensor;
  std::string_view labels;

  bool has(char label) const { return labels.find(label) != std::string_view::npos; }
  int64_t axis(int64_t label) const { return static_cast<int64_t>(labels.find(static_cast<char>(label))); }
  int64_t size(int64_t label) const { return tensor.size(static_cast<int>(axis(label))); }
};

// Each `Shape` here lists labels.
struct Contraction {
  Contraction(std::string_view equation, const Tensor& a, const Tensor& b)
      : left{a, equation.substr(0, a.shape().rank())},
        right{b, equation.substr(a.shape().rank() + 1, b.shape().rank())},
        result(equation.substr(equation.find('>') + 1)) {
    for (const char label : result) {
      if (left.has(label) && right.has(label)) {
        batch.push_back(label);
      } else {
        (left.has(label) ? left_only : right_only).push_back(label);
      }
    }
    for (const char label : left.labels) {
      if (result.find(label) == std::string_view::npos) summed.push_back(label);
    }
  }

  int64_t size(int64_t label) const { return (left.has(static_cast<char>(label)) ? left : right).size(label); }
  int64_t elements(const Shape& labels) const {
    int64_t count = 1;
    for (const int64_t label : labels) count = checked_product(count, size(label));
    return count;
  }

  Tensor as_matrices(const Operand& operand, const Shape& rows, const Shape& columns) const {
    Shape order;
    for (const Shape* labels : {&batch, &rows, &columns}) {
      for (const int64_t label : *labels) order.push_back(operand.axis(label));
    }
    return reshape(permute(operand.tensor, order), {elements(batch), elements(rows), elements(columns)});
  }

  // From [batch, left_only, right_only] to the result's axes.
  Tensor unflattened(const Tensor& matrices) const {
    Shape shape;
    Shape order;
    for (size_t i = 0; i < result.size(); ++i) order.push_back(0);
    for (const Shape* labels : {&batch, &left_only, &right_only}) {
      for (const int64_t label : *labels) {
        order[static_cast<int>(result.find(static_cast<char>(label)))] = shape.rank();
        shape.push_back(size(label));
      }
    }
    return permute(reshape(matrices, shape), order);
  }

  Operand left;
  Operand right;
  std::string_view result;
  Shape batch;
  Shape left_only;
  Shape right_only;
  Shape summed;
};

}  // namespace

Tensor einsum(std::string_view equation, const Tensor& a, const Tensor& b) {
  const Tensor cast_a = autocast_to_half(a);
  const Tensor cast_b = autocast_to_half(b);
  Contraction terms(equation, cast_a, cast_b);
  const auto place = [&](int64_t label) { return terms.result.find(static_cast<char>(label)); };
  if (place(terms.right_only[-1]) < place(terms.left_only[0])) {  // so that the result needs less reordering
    std::swap(terms.left, terms.right);
    std::swap(terms.left_only, terms.right_only);
  }
  const Tensor left = terms.as_matrices(terms.left, terms.left_only, terms.summed);
  const Tensor right = terms.as_matrices(terms.right, terms.summed, terms.right_only);
  return terms.unflattened(matmul(left, right));
}

Tensor summed_product(std::string_view equation, const Tensor& a, const Tensor& b, Tensor* product) {
  const Contraction terms(equation, a, b);
  const std::array sizes{terms.elements(terms.batch), terms.elements(terms.left_only), terms.elements(terms.right_only),
                         terms.elements(terms.summed)};
  Shape shape;
  for (const char label : terms.result) shape.push_back(terms.size(label));

  Op op("broadcast product", a, b);
  if (op.needs_grad(0)) op.save(b);
  if (op.needs_grad(1)) op.save(a);
  const Tensor whole = op.empty({{sizes[0], sizes[1], sizes[2], sizes[3]}, promote(a.dtype(), b.dtype())});
  if (product) *product = whole;
  return op.finish(op.empty({shape, whole.dtype()}), [sizes](Backward& step) {
    const Layout layout({sizes[0], sizes[1], sizes[2], sizes[3]}, step.grad.dtype());
    for (int i = 0; i < 2; ++i) step.make(i, layout);  // the engine sums each to its operand's shape
  });
}

}  // namespace willfit
