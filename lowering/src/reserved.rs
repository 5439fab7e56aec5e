//! The names that a kernel's C function cannot have.

/// Those of C23 and of GNU C, without the ones that start with an underscore.
const KEYWORDS: &str = "alignas alignof asm auto bool break case char const constexpr continue default do double else \
    enum extern false float for goto if inline int long nullptr register restrict return short signed sizeof static \
    static_assert struct switch thread_local true typedef typeof typeof_unqual union unsigned void volatile while";

/// Generated code or its runtime calls these, so a kernel of such a name would be called in their place.
const IMPORTS: &str = "abort aligned_alloc atexit calloc clock_gettime dlerror dlopen dlsym fclose fgets fma fmaf fmod \
    fmodf fopen free fscanf getauxval getcontext getenv getpid longjmp madvise makecontext malloc memcpy memmove memset mmap munmap realloc \
    sched_getaffinity sched_yield setcontext sigdelset sigfillset snprintf strchr strcmp strcpy strlen strrchr strsep \
    strtol syscall vsnprintf";

const PREFIXES: [&str; 5] = ["__", "pthread_", "ropt_pool_", "ropt_gpu_", "ropt_simulator_"];

pub(crate) fn is_reserved(name: &str) -> bool {
    // C keeps an underscore and a capital for its own words, such as `_Bool`.
    let is_for_c = name.strip_prefix('_').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase()));
    is_for_c
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || [KEYWORDS, IMPORTS].iter().any(|words| words.split(' ').any(|word| word == name))
}
