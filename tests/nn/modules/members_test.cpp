// What a module runs is what it trains and saves, whatever is assigned to its members.

#include "tests/support/test.hpp"

namespace tenon::test {
namespace {

struct TwoHeads : nn::Module {
  TwoHeads() : Module("TwoHeads") {
    register_module("body", body);
    for (int i = 0; i < 3; ++i) extra.push_back(register_module("extra" + std::to_string(i), nn::Linear(2, 2)));
    shift = register_buffer("shift", zeros({2}));
  }
  Tensor operator()(const Tensor& x) const { return head(activation(body(x * gain + shift))); }

  nn::Linear body{2, 2};
  nn::AnyModule activation = register_module("activation", nn::AnyModule(nn::Tanh()));
  nn::Linear head = register_module("head", nn::Linear(2, 1));
  Tensor gain = register_parameter("gain", ones({2}));
  Tensor shift;
  std::vector<nn::Linear> extra;
};

void check_members_are_guarded(TwoHeads& model) {
  const Tensor before = model(ones({2}));
  TENON_CHECK_THROWS(ValueError, model.head = nn::Linear(2, 1), "\"head\"", "TwoHeads", "replace_module");
  TENON_CHECK_THROWS(ValueError, model.body = model.head, "\"body\"");
  TENON_CHECK_THROWS(ValueError, model.activation = nn::ReLU(), "\"activation\"");
  TENON_CHECK_THROWS(ValueError, model.gain = zeros({2}), "\"gain\"", "replace_parameter", "copy_");
  TENON_CHECK_THROWS(ValueError, model.shift = model.shift + 1, "\"shift\"", "replace_buffer");
  TENON_CHECK_THROWS(ValueError, model.head.weight = model.body.weight, "\"weight\"", "Linear");
  TENON_CHECK_THROWS(ValueError, model.body.bias = Tensor(), "\"bias\"");
  check_close(model(ones({2})), before, exact);
}

TENON_BACKEND_TEST(members, assigning_to_one_throws) {
  TwoHeads model;
  check_members_are_guarded(model);
  TENON_CHECK_THROWS(ValueError, model.extra[0] = nn::Linear(2, 2), "\"extra0\"");
  TENON_CHECK_THROWS(ValueError, model.extra[1].weight = ones({2, 2}), "\"weight\"");
  TENON_CHECK_THROWS(ValueError, std::swap(model.gain, model.shift), "\"gain\"");

  nn::Linear plain(2, 2, {.bias = false});
  TENON_CHECK_THROWS(ValueError, plain.bias = zeros({2}), "\"bias\"");
  nn::TransformerEncoderLayer layer(4, 2);
  TENON_CHECK_THROWS(ValueError, layer.self_attn.out_proj = nn::Linear(4, 4), "\"out_proj\"");
  TENON_CHECK_THROWS(ValueError, layer.norm1 = nn::LayerNorm(4), "\"norm1\"");
}

TENON_BACKEND_TEST(members, they_stay_members_when_the_whole_module_is_copied_moved_or_assigned) {
  std::optional<TwoHeads> first(std::in_place);
  TwoHeads copy = *first;
  TwoHeads moved = std::move(*first);
  first.reset();
  check_members_are_guarded(copy);
  check_members_are_guarded(moved);
  TwoHeads other;
  std::swap(moved, other);
  BOOST_CHECK(other.gain.is_same(copy.gain));
  copy = moved;
  other = TwoHeads();
  std::vector<TwoHeads> many(3);
  many.erase(many.begin());
  many.resize(9);
  for (TwoHeads* model : {&copy, &moved, &other, many.data()}) check_members_are_guarded(*model);
}

TENON_BACKEND_TEST(members, children_copied_into_a_vector_cannot_be_swapped_unnoticed) {
  struct Stack : nn::Module {
    Stack() {
      const nn::Linear first = register_module("first", nn::Linear(2, 2));
      layers.push_back(first);
      nn::Linear second(2, 2);
      layers.push_back(second);
      register_module("second", second);
    }
    std::vector<nn::Linear> layers;
  };
  Stack stack;
  TENON_CHECK_THROWS(ValueError, stack.layers[0] = nn::Linear(2, 2), "\"first\"");
  TENON_CHECK_THROWS(ValueError, stack.layers[1] = nn::Linear(2, 2), "\"second\"");
  TENON_CHECK_THROWS(ValueError, stack.replace_module("first", nn::Linear(2, 2)), "ModuleList");

  const TwoHeads model;
  {
    TwoHeads copy = model;
    TENON_CHECK_THROWS(ValueError, copy.extra[0] = nn::Linear(2, 2), "\"extra0\"");
    TENON_CHECK_THROWS(ValueError, model.replace_module("extra0", nn::Linear(2, 2)), "ModuleList");
  }
  BOOST_CHECK(model.replace_module("extra0", nn::Linear(2, 2)).weight.is_same(model.extra[0].weight));
}

TENON_BACKEND_TEST(members, other_handles_can_be_rebound) {
  TwoHeads model;
  const TrainingState state{.model = model};
  Tensor hidden = model.gain;
  hidden = hidden * 2;
  nn::Linear layer = model.head;
  layer = model.body;
  layer = nn::Linear(3, 3);
  std::vector<Tensor> parameters = model.parameters();
  parameters[0] = hidden;
  Tensor orphan = nn::Linear(2, 2).weight;
  orphan = hidden;
  model.head = model.head;
  BOOST_CHECK(layer.weight.size(0) == 3 && model.head.weight.size(0) == 1 && orphan.is_same(parameters[0]));

  struct InALoop : nn::Module {
    InALoop() {
      Tensor values;
      Tensor kept;
      for (const char* name : {"a", "b"}) {
        values = ones({1});
        kept = register_parameter(name, values);
        all.push_back(kept);
      }
    }
    std::vector<Tensor> all;
  };
  BOOST_CHECK_EQUAL(InALoop().parameters().size(), 2);
}

TENON_BACKEND_TEST(members, a_replacement_runs_trains_and_is_saved) {
  TwoHeads model;
  const nn::Sequential outer{model, nn::Identity()};
  const nn::Linear old = model.head;
  const nn::Linear head(2, 5);
  model.head = model.replace_module("head", head);
  outer.replace_module("0.activation", nn::ReLU());
  outer.replace_module("1", nn::Softmax(0));
  model.replace_buffer("shift", ones({2}));
  const Tensor gain = outer.replace_parameter("0.gain", full({2}, 3.0));

  const Tensor x = tensor({0.5, -1.0});
  check_close(outer(x), softmax(head(relu(model.body(x * 3 + 1))), 0));
  BOOST_CHECK(old.weight.size(0) == 1 && gain.requires_grad());
  BOOST_CHECK_EQUAL(outer.state_dict().at("0.head.weight").shape(), (Shape{5, 2}));
  check_mentions(printed(outer), {"ReLU", "Softmax", "out_features=5"});
  model(x).sum().backward();
  const optim::SGD optimizer(outer.parameters(), {.lr = 1});
  const Tensor expected = head.bias - 1;
  optimizer.step();
  check_close(head.bias, expected);
  check_members_are_guarded(model);

  const nn::ModuleList<nn::Linear> list = [] { return nn::ModuleList<nn::Linear>{nn::Linear(2, 2)}; }();
  list.replace_module("0", head);
  BOOST_CHECK(list[0].weight.is_same(head.weight) && list.parameters()[0].is_same(head.weight));
}

TENON_BACKEND_TEST(members, a_replacement_that_does_not_fit_changes_nothing) {
  const TwoHeads model;
  const std::string before = printed(model);
  TENON_CHECK_THROWS(ValueError, model.replace_module("head", nn::Identity()), "\"head\"", "Identity", "AnyModule");
  TENON_CHECK_THROWS(ValueError, model.replace_module("activation", nn::LSTM(2, 2)), "LSTM");
  TENON_CHECK_THROWS(ValueError, model.replace_module("tail", nn::Identity()), "\"tail\"", "activation, head");
  TENON_CHECK_THROWS(ValueError, model.replace_module("activation", model), "contain itself");
  TENON_CHECK_THROWS(ValueError, model.replace_parameter("head.gain", ones({1})), "\"gain\"", "weight, bias");
  TENON_CHECK_THROWS(ValueError, model.replace_parameter("gain", model.gain * 2), "detach");
  TENON_CHECK_THROWS(ValueError, model.replace_buffer("shift", {}), "undefined");
  BOOST_CHECK_EQUAL(printed(model), before);
}

TENON_BACKEND_TEST(members, tying_leaves_a_frozen_weight_frozen) {
  const nn::Linear base(2, 2);
  base.requires_grad_(false);
  const nn::Sequential tied{nn::Linear(base.weight, base.bias), nn::Embedding(base.weight),
                            nn::Linear(base.weight.t())};
  for (const Tensor& parameter : tied.parameters()) BOOST_CHECK(!parameter.requires_grad());
  BOOST_CHECK(nn::Linear(ones({2, 2})).weight.requires_grad());
  base.requires_grad_();
  BOOST_CHECK(tied.parameters()[0].requires_grad());
}

TENON_BACKEND_TEST(members, batch_norm_loads_without_its_count) {
  const nn::Sequential model{nn::BatchNorm1d(2)};
  StateDict values = nn::Sequential{nn::BatchNorm1d(2)}.state_dict();
  values.erase("0.num_batches_tracked");
  values["0.running_mean"] = tensor({1.0, 2.0});
  BOOST_CHECK(model.load_state_dict(values).missing_keys.empty());
  check_values(model.state_dict().at("0.running_mean"), {1, 2});
  values.erase("0.running_var");
  TENON_CHECK_THROWS(ValueError, model.load_state_dict(values), "missing: 0.running_var");
}

}  // namespace
}  // namespace tenon::test
