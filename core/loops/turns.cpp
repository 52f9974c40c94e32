#include "loops/turns.h"

#include <algorithm>

namespace willfit {

const Role& Turns::actor() const { return *std::ranges::find(roles, Role::Kind::actor, &Role::kind); }

int64_t Turns::count_roles() const {
  return std::ranges::count_if(
      roles, [&](const Role& role) { return role.cards == watched && (role.model || role.kind == Role::Kind::actor); });
}

int64_t Turns::count_engines() const {
  return actor().cards == watched ? (engine ? 1 : 0) + (reward_engine ? 1 : 0) : 0;
}

int64_t Turns::count_processes() const {
  return (roles_are_processes ? count_roles() : 1) + (engines_are_processes ? count_engines() : 0);
}

}  // namespace willfit
