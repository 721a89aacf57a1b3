// Turns a bind to every interface into a bind to loopback. It is preloaded into a worker on one machine,
// because torch's store and mooncake listen on every interface, and have no setting for that.
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static int option(int socket, int level, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  getsockopt(socket, level, name, &value, &size);
  return value;
}

int bind(int socket, const struct sockaddr* address, socklen_t size) {
  static const struct in6_addr kMappedLoopback = {{{[10] = 0xff, 0xff, 127, 0, 0, 1}}};
  struct sockaddr_in four;
  struct sockaddr_in6 six;
  if (address && size >= sizeof four && option(socket, SOL_SOCKET, SO_TYPE) == SOCK_STREAM) {
    if (address->sa_family == AF_INET) {
      four = *(const struct sockaddr_in*)address;
      if (four.sin_addr.s_addr == INADDR_ANY) four.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
      return syscall(SYS_bind, socket, &four, sizeof four);
    }
    if (address->sa_family == AF_INET6 && size >= sizeof six) {
      six = *(const struct sockaddr_in6*)address;
      // A socket for both families gets its clients at 127.0.0.1.
      if (IN6_IS_ADDR_UNSPECIFIED(&six.sin6_addr))
        six.sin6_addr = option(socket, IPPROTO_IPV6, IPV6_V6ONLY) ? in6addr_loopback : kMappedLoopback;
      return syscall(SYS_bind, socket, &six, sizeof six);
    }
  }
  return syscall(SYS_bind, socket, address, size);
}
