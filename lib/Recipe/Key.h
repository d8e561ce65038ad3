// A key of a recipe, which may be absent, and the ways to read it.
#pragma once

#include "Recipe/Yaml.h"

namespace willfit::recipe {

/// An absent or empty key gives the fallback. A value of another type throws Failure.
class Key {
public:
  Key() = default;
  /// The file's whole mapping.
  explicit Key(const YamlFile &file) : file(&file), node(&file.root()) {}

  /// A key inside this one. OmegaConf's `${other.key}` is followed.
  Key operator[](StringRef name) const;
  /// The first of these that has a value, or else the first.
  Key anyOf(ArrayRef<StringRef> names) const;
  bool hasAny(ArrayRef<StringRef> names) const { return static_cast<bool>(anyOf(names)); }
  /// Those of a mapping or a list. A scalar is its own only item.
  std::vector<Key> items() const;

  /// Whether it has a value.
  explicit operator bool() const { return node && node->kind != Node::Kind::Null; }
  /// Whether it is written, if only with no value.
  bool isWritten() const { return node != nullptr; }
  bool isMapping() const { return node && node->kind == Node::Kind::Mapping; }
  bool isList() const { return node && node->kind == Node::Kind::List; }
  /// Whether it is this word, in any case.
  bool is(StringRef word) const;
  /// Whether it has a value other than false, 0, `none` or an empty list or mapping.
  bool isOn() const;

  bool flag(bool fallback = false) const;
  /// From `least` up. `2e3` and `4.0` are integers too.
  int64_t integer(int64_t fallback, int64_t least = 1) const;
  double real(double fallback) const;
  std::string text(StringRef fallback = "") const;
  /// The one of `choices` that it is, in any case.
  StringRef choice(ArrayRef<StringRef> choices, StringRef fallback) const;
  /// The items of a list, or of one text with commas between them.
  std::vector<std::string> words() const;

  /// As in "`lora_r` must be a positive integer, not `x`".
  [[noreturn]] void reject(StringRef wanted) const;
  [[noreturn]] void refuse(std::string message) const;

  StringRef name() const { return StringRef(path).substr(path.rfind('.') + 1); }
  /// "`packing: true`", or for a value that is no short word just the path.
  std::string describe() const;
  /// From its name to the end of a scalar value. Nowhere if it is not written.
  SourceRange range() const;

  /// With dots, from the top of the file.
  std::string path;
  const YamlFile *file = nullptr;

private:
  /// Each reference that these follow takes one from `left`. At none, the rest are left as text.
  Key inner(const Entry *entry, std::string innerPath, int &left) const;
  Key lookUp(StringRef reference, int &left) const;
  std::string interpolated(int &left) const;

  const Node *node = nullptr;
  const Entry *entry = nullptr;
};

} // namespace willfit::recipe
