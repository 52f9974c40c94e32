#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "scripts/python/datum.h"
#include "scripts/surroundings.h"

namespace willfit::python {

// Owns a script's objects. Where a condition cannot be known, each branch runs from the same state, and only what
// the two agree on stays known.
class Heap {
 public:
  // What a branch made of the objects that were there before it, by their serial.
  using Changes = std::map<size_t, Contents>;

  explicit Heap(Surroundings& surroundings) : surroundings_(surroundings) {}

  Object& make(Object::Kind kind, std::string name = {});
  Datum list(std::vector<Datum> items);
  // Too long a string cannot be known.
  Datum string(std::string content);
  Datum from_value(const Value& value, const Syntax* written);
  // Every change to an object that already exists goes through this.
  Contents& edit(Object& object);

  // The serial of the next object.
  size_t size() const { return objects_.size(); }

  void begin_branch();
  // Undoes the branch.
  Changes end_branch();
  void adopt(const Changes& changes);
  void merge(const Changes& first, const Changes& second);
  Datum either(const Datum& first, const Datum& second, int depth = 0);

  // Library calls, in the order in which they ran. Two that may stand for each other are followed by their merger.
  std::vector<Object*> calls;

 private:
  struct Branch {
    size_t first_new = 0;
    Changes before;
  };

  Contents common(Object::Kind kind, const Contents& first, const Contents& second, int depth);

  Surroundings& surroundings_;
  std::deque<Object> objects_;
  std::vector<Branch> branches_;
};

}  // namespace willfit::python
