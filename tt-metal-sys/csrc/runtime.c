/* Starting an environment's interpreter inside this process. An installation is named by the path
 * of its `python`, or by a command on PATH. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "python.h"

extern char **environ;

static char ttnn_version[64];
static char ttnn_directory[PATH_MAX];

#define MARK "ttm-installation\n"
/* Prints the real interpreter behind any shim, then each place where its library may be. An
 * interpreter that was linked statically usually still has the library beside it. */
static const char LOCATE[] =
    "import os, sys, sysconfig\n"
    "var = sysconfig.get_config_var\n"
    "stem = 'libpython%s' % var('LDVERSION')\n"
    "names = [stem + '.so.1.0', stem + '.so', stem + '.dylib']\n"
    "folders = [sys.base_prefix + '/lib', var('LIBDIR'), var('LIBPL')]\n"
    "paths = [os.path.join(f, n) for f in folders if f for n in names]\n"
    "lines = [sys.executable] + [p for p in paths if os.path.exists(p)] + names[:1]\n"
    "sys.stdout.buffer.write(os.fsencode('ttm-installation\\n' + '\\n'.join(lines)))\n";

static ttm_status ask_interpreter(const char *python, char *answer, size_t capacity) {
    int ends[2];
    if (pipe(ends)) return fail(TTM_FAILED, "cannot make a pipe: %s", strerror(errno));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addclose(&actions, ends[0]);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    char *arguments[] = {(char *)python, "-c", (char *)LOCATE, NULL};
    pid_t child;
    int error = posix_spawnp(&child, python, &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);

    size_t size = 0;
    while (!error && size < capacity - 1) {
        ssize_t got = read(ends[0], answer + size, capacity - 1 - size);
        if (got == 0 || (got < 0 && errno != EINTR)) break;
        if (got > 0) size += (size_t)got;
    }
    answer[size] = '\0';
    close(ends[0]);
    if (error) return fail(TTM_NO_INSTALLATION, "cannot run %s: %s", python, strerror(error));
    while (waitpid(child, NULL, 0) < 0 && errno == EINTR) {
    }
    if (strstr(answer, MARK)) return TTM_OK;
    return fail(TTM_NO_INSTALLATION, "%s is not a working Python 3", python);
}

static ttm_status bind_library(const char *python, char *candidates) {
    void *library = NULL;
    char first_error[512] = "";
    while (!library && candidates) {
        /* Global, because extension modules take the interpreter's symbols from the process. */
        library = dlopen(strsep(&candidates, "\n"), RTLD_NOW | RTLD_GLOBAL);
        if (!library && !*first_error) snprintf(first_error, sizeof first_error, "%s", dlerror());
    }
    if (!library) {
        return fail(TTM_NO_LIBRARY, "%s has no shared library to embed (%s)", python, first_error);
    }
#define BIND(result, name, parameters)                                                             \
    if (!(py.name = (result(*) parameters)dlsym(library, #name))) {                                \
        return fail(TTM_NO_LIBRARY, "the library of %s has no %s", python, #name);                 \
    }
    PYTHON_FUNCTIONS(BIND)
#undef BIND
    return TTM_OK;
}

static PyObject *import(const char *name) {
    return py.PyErr_Occurred() ? NULL : keep(py.PyImport_ImportModule(name));
}

/* Neither fact is worth failing for. */
static void describe_ttnn(void) {
    PyObject *version = get(py.ttnn, "__version__");
    py.PyErr_Clear();
    if (!version) version = call(import("importlib.metadata"), "version", "(s){}", "ttnn");
    snprintf(ttnn_version, sizeof ttnn_version, "%s", text(version));
    py.PyErr_Clear();
    PyObject *directory = call(import("os.path"), "dirname", "(O){}", get(py.ttnn, "__file__"));
    snprintf(ttnn_directory, sizeof ttnn_directory, "%s", text(directory));
    py.PyErr_Clear();
}

static ttm_status import_ttnn(void) {
    ENTER(true);
    py.ttnn = owned(import("ttnn"));
    /* A mere folder named ttnn imports too. */
    get(py.ttnn, "open_device");
    py.numpy = owned(import("numpy"));
    if (py.numpy) describe_ttnn();
    return leave(TTM_NO_TTNN);
}

ttm_status ttm_load(uint32_t api_version, const char *installation) {
    static atomic_flag started = ATOMIC_FLAG_INIT;
    if (api_version != TTM_API_VERSION) {
        return fail(TTM_WRONG_VERSION, "the caller wants API version %u, and this library has %d",
                    api_version, TTM_API_VERSION);
    }
    if (!installation) return fail(TTM_MISUSE, "ttm_load needs an installation");

    char answer[8 * PATH_MAX];
    ttm_status status = ask_interpreter(installation, answer, sizeof answer);
    if (status != TTM_OK) return status;
    char *lines = strstr(answer, MARK) + strlen(MARK);
    const char *python = strsep(&lines, "\n");

    if (atomic_flag_test_and_set(&started)) return fail(TTM_MISUSE, "a process can load only once");
    status = bind_library(python, lines);
    if (status != TTM_OK) return status;
    /* Under this name the interpreter finds the environment's packages, as its own `python` would. */
    py.Py_SetProgramName(py.Py_DecodeLocale(python, NULL));
    py.Py_InitializeEx(0);
    ttm_py_loaded = true;
    status = import_ttnn();
    ttm_py_loaded = status == TTM_OK;
    return status;
}

const char *ttm_ttnn_version(void) { return ttnn_version; }

const char *ttm_ttnn_directory(void) { return ttnn_directory; }

void ttm_unload(void) {
    if (!ttm_py_loaded) return;
    release(py.ttnn);
    release(py.numpy);
    ttm_py_loaded = false;
    py.Py_FinalizeEx();
}
