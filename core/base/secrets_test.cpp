#include "base/secrets.h"

#include <gtest/gtest.h>

namespace willfit {
namespace {

TEST(Secrets, AreKnownByTheirNames) {
  for (const char* name : {"HF_TOKEN", "--api-key", "hub_token", "AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID", "apiKey",
                           "PGPASSWORD", "wandb.key", "Authorization"}) {
    EXPECT_TRUE(names_a_secret(name)) << name;
  }
  for (const char* name : {"pad_token", "eos_token_id", "max_new_tokens", "tokenizer", "--input-key", "PWD", "monkey",
                           "ignore_keys", "pad_to_multiple_of", ""}) {
    EXPECT_FALSE(names_a_secret(name)) << name;
  }
}

TEST(Secrets, AreHiddenInsideText) {
  for (const auto& [written, hidden] : {
           std::pair("HF_TOKEN=abc python x.py", "HF_TOKEN=*** python x.py"),
           {"serve --api-key abc --port 1", "serve --api-key *** --port 1"},
           {"login --password 'a b' now", "login --password '***' now"},
           {R"({"token": "abc", "n": 1})", R"({"token": "***", "n": 1})"},
           {"['x', '--token', 'abc']", "['x', '--token', '***']"},
           {"-H 'Authorization: Bearer abc'", "-H 'Authorization: Bearer ***'"},
           {"git clone https://me:p@ss@example.org/x", "git clone https://***@example.org/x"},
           {"https://example.org/a?sig=abc%3D", "https://example.org/a?sig=***"},
           {"use hf_abcdefghijklmnopqrstuvwxyzABCDEFGH now", "use *** now"},
           {"wandb login 0123456789abcdef0123456789abcdef01234567", "wandb login ***"},
       }) {
    EXPECT_EQ(Secrets().hide(written), hidden);
  }
}

TEST(Secrets, OrdinaryTextStays) {
  for (const char* written : {"Qwen/Qwen2.5-VL-72B-Instruct-AWQ", "--use_auth_token --bf16", "the key is missing",
                              "hf_hub_download_with_retries(x)", "https://example.org/a@b", "--token", "key="}) {
    EXPECT_EQ(Secrets().hide(written), written);
  }
}

TEST(Secrets, OnceLearntAreHiddenAnywhere) {
  Secrets secrets;
  secrets.learn({"DB_PASSWORD=two words", "--token", "opensesame", "USE_AUTH=1"});
  EXPECT_EQ(secrets.hide("1: 'two words' and xopensesame"), "1: '***' and x***");
}

TEST(Secrets, AreHiddenInListsAndMaps) {
  const Value hidden = Secrets().hide_in(Value::Map{
      {"token", 12345}, {"use_auth_token", true}, {"words", Value::List{"--api-key", "a", "b", "--n", "c"}}});
  EXPECT_EQ(hidden.find("token")->quoted(), "'***'");
  EXPECT_EQ(hidden.find("use_auth_token")->quoted(), "true");
  std::string words;
  for (const Value& word : *hidden.find("words")->get<Value::List>()) words += word.quoted();
  EXPECT_EQ(words, "'--api-key''***''***''--n''c'");
}

}  // namespace
}  // namespace willfit
