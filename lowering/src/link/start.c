/* What a C compiler would link into a shared library from its own files and from glibc's static part.
 *
 * Handlers are registered under the library's handle, so that unloading the library also removes them. */

int __cxa_atexit(void (*handler)(void *), void *argument, void *library);
void __cxa_finalize(void *library);
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *library);

void *__dso_handle = &__dso_handle;

int atexit(void (*handler)(void)) { return __cxa_atexit((void (*)(void *))handler, 0, __dso_handle); }

int pthread_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void)) {
  return __register_atfork(prepare, parent, child, __dso_handle);
}

__attribute__((destructor)) static void finalize(void) { __cxa_finalize(__dso_handle); }
