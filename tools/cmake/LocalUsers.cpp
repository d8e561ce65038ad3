// LLVM asks for a user's home for `~user`, and if HOME is not set. glibc would answer by loading
// the system's plug-ins, which a static program cannot do safely. So only /etc/passwd is read.
#include <cerrno>
#include <cstdio>
#include <cstring>

#include <pwd.h>

static int findUser(auto matches, passwd *user, char *buffer, size_t size, passwd **found) {
  *found = nullptr;
  FILE *file = std::fopen("/etc/passwd", "re");
  if (!file)
    return errno;
  int error = 0;
  while (error == 0 && !(*found && matches(*user)))
    error = fgetpwent_r(file, user, buffer, size, found);
  std::fclose(file);
  return error == ENOENT ? 0 : error;
}

// NOLINTBEGIN(*-inconsistent-declaration-parameter-name): glibc's names are reserved
extern "C" int getpwnam_r(const char *name, passwd *user, char *buffer, size_t size,
                          passwd **found) {
  auto matches = [name](const passwd &each) { return std::strcmp(each.pw_name, name) == 0; };
  return findUser(matches, user, buffer, size, found);
}

extern "C" int getpwuid_r(uid_t id, passwd *user, char *buffer, size_t size, passwd **found) {
  auto matches = [id](const passwd &each) { return each.pw_uid == id; };
  return findUser(matches, user, buffer, size, found);
}
// NOLINTEND(*-inconsistent-declaration-parameter-name)
