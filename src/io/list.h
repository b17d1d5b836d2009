// An intrusive list whose members leave it when they are destroyed.
#pragma once

#include <boost/intrusive/list.hpp>

namespace culvert::io {

// Derive from ListHook<Tag> once for each list that an object can be on.
template <typename Tag>
using ListHook =
    boost::intrusive::list_base_hook<boost::intrusive::tag<Tag>,
                                     boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <typename T, typename Tag = T>
using List = boost::intrusive::list<T, boost::intrusive::base_hook<ListHook<Tag>>,
                                    boost::intrusive::constant_time_size<false>>;

// Removes and returns the first member of a list that is not empty.
template <typename AnyList>
typename AnyList::reference PopFront(AnyList& list) {
  typename AnyList::reference front = list.front();
  list.pop_front();
  return front;
}

}  // namespace culvert::io
