#pragma once

#include <dlpack/dlpack.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "weft/ir/builder.hpp"

namespace weft {

namespace detail {

class Interface;
class KnownAddresses;
struct DataAccess;

template <class T>
inline constexpr bool is_dlpack =
    std::is_same_v<T, DLTensor> || std::is_same_v<T, DLManagedTensor> || std::is_same_v<T, DLManagedTensorVersioned>;

}  // namespace detail

/// Says where the inputs and outputs of a graph are in memory. It owns none of that memory.
class VariantPack {
 public:
  /// A `Tensor`, a tensor's name, or a port as in "conv1::weight".
  class Key {
   public:
    Key(std::string name) : name_(std::move(name)) {}
    Key(const char* name) : name_(name != nullptr ? name : "") {}
    Key(const Tensor& tensor) : id_(detail::Access::id(tensor)) {
      if (const detail::GraphState* state = detail::Access::state(tensor)) graph_ = state->serial();
    }

    bool operator==(const Key&) const = default;

   private:
    friend class VariantPack;
    friend class detail::Interface;

    std::string name_;
    std::uint64_t graph_ = 0;
    detail::ValueId id_ = detail::none;
  };

  /// A pointer to the first element, or a DLPack tensor, whose type, shape, strides and device are checked.
  /// The arrays that a DLPack tensor points to must outlive the pack's use.
  class Data {
   public:
    Data(std::nullptr_t) {}

    template <class T>
    requires(!detail::is_dlpack<std::remove_cv_t<T>>) Data(T* pointer)
        : pointer_(const_cast<std::remove_cv_t<T>*>(pointer)), is_read_only_(std::is_const_v<T>) {}

    template <class T>
    requires detail::is_dlpack<std::remove_cv_t<T>> Data(T* tensor) {
      if (tensor != nullptr) *this = Data(*tensor);
    }

    Data(const DLTensor& tensor) : dlpack_(tensor) {}
    Data(const DLManagedTensor& tensor) : dlpack_(tensor.dl_tensor) {}
    Data(const DLManagedTensorVersioned& tensor) {
      if (tensor.version.major != DLPACK_MAJOR_VERSION) {
        detail::fail(ErrorCode::invalid_argument, "DLPack version ", tensor.version.major, " is not supported");
      }
      dlpack_ = tensor.dl_tensor;
      is_read_only_ = (tensor.flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
    }

   private:
    friend class detail::Interface;
    friend struct detail::DataAccess;

    void* pointer_ = nullptr;
    std::optional<DLTensor> dlpack_;
    bool is_read_only_ = false;
  };

  struct Entry {
    Key key;
    Data data;
  };

  VariantPack() = default;
  VariantPack(std::initializer_list<Entry> entries) : entries_(entries) {}

  /// Adds an entry, or replaces the one with the same key.
  VariantPack& set(Key key, const Data& data) {
    if (const std::size_t position = position_of(key); position < entries_.size()) {
      entries_[position].data = data;
    } else {
      entries_.push_back({std::move(key), data});
      if (!positions_.empty()) positions_.emplace(entries_.back().key, position);
    }
    return *this;
  }

  /// Leaves out the check that written memory is shared with nothing. It is for a tensor that is declared larger than
  /// its memory, and of which the graph reaches only the rest: by `gather` or `paged_cache_write`.
  VariantPack& skip_overlap_check() {
    checks_overlap_ = false;
    return *this;
  }

  bool checks_overlap() const { return checks_overlap_; }

 private:
  friend class detail::Interface;
  friend struct detail::DataAccess;

  struct KeyOrder {
    bool operator()(const Key& a, const Key& b) const {
      return std::tie(a.id_, a.graph_, a.name_) < std::tie(b.id_, b.graph_, b.name_);
    }
  };

  /// The number of entries, if none has the key.
  std::size_t position_of(const Key& key) {
    constexpr std::size_t most_scanned = 32;
    if (entries_.size() <= most_scanned) {
      std::size_t position = 0;
      while (position < entries_.size() && entries_[position].key != key) ++position;
      return position;
    }
    if (positions_.empty()) {
      for (std::size_t index = 0; index < entries_.size(); ++index) positions_.emplace(entries_[index].key, index);
    }
    const auto found = positions_.find(key);
    return found != positions_.end() ? found->second : entries_.size();
  }

  std::vector<Entry> entries_;
  std::map<Key, std::size_t, KeyOrder> positions_;  // empty until `set` meets a large pack
  bool checks_overlap_ = true;
  detail::KnownAddresses* known_addresses_ = nullptr;  // without them, a run looks up every address
};

struct detail::DataAccess {
  /// For a pack that is filled again and again, by `append` alone. It keeps its memory.
  static void restart(VariantPack& pack, bool checks_overlap, KnownAddresses& known) {
    pack.entries_.clear();
    pack.checks_overlap_ = checks_overlap;
    pack.known_addresses_ = &known;
  }

  static void append(VariantPack& pack, const VariantPack::Key& key, void* address) {
    pack.entries_.push_back({key, address});
  }

  static KnownAddresses* known_addresses(const VariantPack& pack) { return pack.known_addresses_; }
  static const void* pointer(const VariantPack::Data& data) { return data.pointer_; }
  static const std::optional<DLTensor>& dlpack(const VariantPack::Data& data) { return data.dlpack_; }
};

}  // namespace weft
