/* In a single object or assembly file, the pool's static symbols share one namespace with the program's entry point.
 * These macros move them under a prefix that no entry point may have, so that a program can be called `work` or `load`. */

#define change ropt_pool_change
#define distribute_chunks ropt_pool_distribute_chunks
#define float_mode ropt_pool_float_mode
#define forget_helpers ropt_pool_forget_helpers
#define help ropt_pool_help
#define host ropt_pool_host
#define least ropt_pool_least
#define load ropt_pool_load
#define now ropt_pool_now
#define pool ropt_pool_pool
#define quota ropt_pool_quota
#define quota_of_group ropt_pool_quota_of_group
#define read_numbers ropt_pool_read_numbers
#define relax ropt_pool_relax
#define set_float_mode ropt_pool_set_float_mode
#define set_state ropt_pool_set_state
#define sleep_while ropt_pool_sleep_while
#define start_helpers ropt_pool_start_helpers
#define steal ropt_pool_steal
#define take ropt_pool_take
#define unload ropt_pool_unload
#define usable_cores ropt_pool_usable_cores
#define wanted_threads ropt_pool_wanted_threads
#define work ropt_pool_work
#define work_with_helpers ropt_pool_work_with_helpers
