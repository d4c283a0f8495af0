// Stands in for the NPU on a computer: runs a host program's partitions in LiteRT.
//
// LiteRT's wheel has no C headers, so each partition gets a Python process, litert_server.py, and
// the tensors go through pipes. The build defines PYTHON and LITERT_SERVER as their paths.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include <fcntl.h>

#include <executorch/runtime/backend/interface.h>

using namespace executorch::runtime;

namespace {

struct Server {
  pid_t process;
  FILE* requests;
  FILE* replies;
  uint32_t input_count;

  bool send(const void* data, uint32_t size) {
    return fwrite(&size, sizeof(size), 1, requests) == 1 && fwrite(data, 1, size, requests) == size;
  }

  bool receive(void* data, size_t size) {
    return fflush(requests) == 0 && fread(data, 1, size, replies) == size;
  }
};

bool start(Server& server) {
  int requests[2], replies[2];
  if (pipe2(requests, O_CLOEXEC) != 0 || pipe2(replies, O_CLOEXEC) != 0) return false;
  std::signal(SIGPIPE, SIG_IGN);  // A server that has died is an error of the call.
  server.process = fork();
  if (server.process == 0) {
    dup2(requests[0], STDIN_FILENO);
    dup2(replies[1], STDOUT_FILENO);
    execl(PYTHON, PYTHON, LITERT_SERVER, nullptr);
    _exit(127);
  }
  close(requests[0]);
  close(replies[1]);
  server.requests = fdopen(requests[1], "wb");
  server.replies = fdopen(replies[0], "rb");
  return server.process > 0;
}

class LiteRtBackend final : public BackendInterface {
 public:
  bool is_available() const override { return true; }

  Result<DelegateHandle*> init(BackendInitContext& context, FreeableBuffer* payload,
                               ArrayRef<CompileSpec>) const override {
    Server* server = context.get_runtime_allocator()->allocateInstance<Server>();
    if (server == nullptr) return Error::MemoryAllocationFailed;
    const bool is_ready = start(*server) && server->send(payload->data(), payload->size()) &&
                          server->receive(&server->input_count, sizeof(server->input_count));
    if (!is_ready) return Error::DelegateInvalidCompatibility;
    return server;
  }

  Error execute(BackendExecutionContext&, DelegateHandle* handle,
                Span<EValue*> arguments) const override {
    Server& server = *static_cast<Server*>(handle);
    bool ok = true;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const auto& tensor = arguments[i]->toTensor();
      ok = ok && server.send(tensor.sizes().data(), tensor.dim() * sizeof(int32_t)) &&
           server.send(tensor.dim_order().data(), tensor.dim()) &&
           server.send(tensor.const_data_ptr(), i < server.input_count ? tensor.nbytes() : 0);
    }
    for (size_t i = server.input_count; i < arguments.size(); ++i) {
      const auto& tensor = arguments[i]->toTensor();
      ok = ok && server.receive(tensor.mutable_data_ptr(), tensor.nbytes());
    }
    return ok ? Error::Ok : Error::Internal;
  }

  void destroy(DelegateHandle* handle) const override {
    Server& server = *static_cast<Server*>(handle);
    fclose(server.requests);
    fclose(server.replies);
    waitpid(server.process, nullptr, 0);
  }
};

LiteRtBackend backend;
const Error registration = register_backend({"NeutronHostBackend", &backend});

}  // namespace
