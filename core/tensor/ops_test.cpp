#include "tensor/ops.h"

#include "tensor/autograd.h"
#include "testing/bench.h"
#include "testing/property.h"

namespace willfit {
namespace {

bool shares_storage(const Tensor& a, const Tensor& b) { return a->storage.get() == b->storage.get(); }

// Where each element lies, in row-major order.
std::vector<int64_t> offsets(const Layout& layout) {
  std::vector<int64_t> result(layout.elements);
  for (int64_t i = 0; i < layout.elements; ++i) {
    int64_t rest = i;
    for (int axis = layout.shape.rank(); axis-- > 0; rest /= layout.shape[axis]) {
      result[i] += rest % layout.shape[axis] * layout.strides[axis];
    }
  }
  return result;
}

TEST(Views, CopyOnlyWhereStridesDemandIt) {
  testing::Bench bench;
  const Tensor x = bench.tensor({2, 8, 4, 16});
  const Tensor by_head = transpose(x, 1, 2);
  EXPECT_TRUE(shares_storage(x, reshape(x, {16, 64})));
  EXPECT_FALSE(shares_storage(x, reshape(by_head, {8, 8, 16})));
  EXPECT_TRUE(shares_storage(x, contiguous(transpose(by_head, 1, 2))));
  EXPECT_FALSE(shares_storage(x, contiguous(slice(x, 1, 7))));
  const Tensor one_row = bench.tensor({1, 8, 64});
  EXPECT_TRUE(shares_storage(one_row, contiguous(slice(one_row, 1, 7))));
}

TEST(Views, AViewVisitsTheSameElementsInTheSameOrder) {
  testing::for_all(500, [] {
    const auto any = [] { return testing::any_from(1, 4); };
    const Layout turned = Layout({any(), any(), any(), any()}, DType::float32)
                              .transposed(static_cast<int>(any() - 1), static_cast<int>(any() - 1));
    const Shape& s = turned.shape;
    const Shape shape =
        *rc::gen::element(0, 1) == 0 ? Shape{s[0] * s[1], s[2], s[3]} : Shape{s[0], 1, s[1], s[2] * s[3]};
    RC_ASSERT(turned.dense());
    const auto view = turned.viewed_as(shape);
    const bool faithful = view ? offsets(*view) == offsets(turned) : !turned.contiguous;
    RC_ASSERT(faithful);
  });
}

TEST(Elementwise, FollowsTheOrderOfItsOperands) {
  testing::Bench bench;
  const Tensor by_head = transpose(bench.tensor({2, 8, 4, 16}, DType::bfloat16), 1, 2);
  const Tensor product = mul(by_head, bench.tensor({1, 1, 8, 16}));
  EXPECT_EQ(product.layout().strides, by_head.layout().strides);
  EXPECT_EQ(product.dtype(), DType::float32);
}

TEST(Sdpa, MakesScoresOnlyWhereNoFusedKernelApplies) {
  struct Case {
    int capability;
    DType dtype;
    int64_t key_heads;
    bool quadratic;
  };
  for (const Case& given :
       {Case{80, DType::bfloat16, 2, false}, Case{80, DType::float32, 8, false}, Case{80, DType::float32, 2, true},
        Case{75, DType::float16, 8, false}, Case{75, DType::float16, 2, true}, Case{75, DType::bfloat16, 8, true}}) {
    testing::Bench bench(given.capability);
    const Tensor key = bench.leaf({1, given.key_heads, 4096, 64}, given.dtype);
    const Tensor output = scaled_dot_product_attention(bench.leaf({1, 8, 4096, 64}, given.dtype), key, key, {}, false);
    EXPECT_EQ(bench.bytes() > 512 * MiB, given.quadratic)
        << given.capability << name_of(given.dtype) << given.key_heads;
  }
}

TEST(Work, AMatmulCostsTwiceAsMuchInBackward) {
  testing::Bench bench;
  const Tensor x = bench.leaf({100, 300});
  const Tensor weight = bench.leaf({200, 300});
  const Work before = bench.runtime.work;
  const Tensor y = linear(x, weight, {});
  EXPECT_DOUBLE_EQ(bench.runtime.work.flops, 2 * 100 * 200 * 300);
  EXPECT_DOUBLE_EQ(bench.runtime.work.bytes_moved - before.bytes_moved, 4 * (100 * 300 + 200 * 300 + 100 * 200));
  backward(y);
  EXPECT_NEAR(bench.runtime.work.flops, 6 * 100 * 200 * 300, 1e5);
}

}  // namespace
}  // namespace willfit
