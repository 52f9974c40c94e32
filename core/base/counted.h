#pragma once

#include <utility>

namespace willfit {

// A pointer to an object with a plain `references` count. `destroy(T*)` is called when the last one goes.
template <typename T>
class Counted {
 public:
  Counted() = default;
  explicit Counted(T* object) : object_(object) {
    if (object_) ++object_->references;
  }
  Counted(const Counted& other) : Counted(other.object_) {}
  Counted(Counted&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  // As in Python, the old value is released after the new one exists.
  Counted& operator=(Counted other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Counted() { reset(); }

  void reset() {
    T* object = std::exchange(object_, nullptr);
    if (object && --object->references == 0) destroy(object);
  }
  T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  T* object_ = nullptr;
};

}  // namespace willfit
