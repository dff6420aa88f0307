"""What the names of calls and programs say about the load that code makes. Any other name may be work, or not."""

import re
import shlex
from collections.abc import Iterator


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


PRINTS = _names("print pprint display debug info warning warn error exception critical print_exc flush")
TIDIES = _names(
    "remove unlink rmtree rmdir removedirs cleanup close collect clear terminate kill cancel shutdown"
)
# A loop around one of these waits, or hands work on. It computes nothing itself.
WAITS = _names("sleep wait recv is_alive poll cpu_percent pause as_completed result")
WRAPPERS = _names("Thread Process Timer")
HANDS_ON = WRAPPERS | _names("start submit apply_async Popen fork create_task")
WAKES = _names("set put put_nowait notify notify_all release start send")
# These ask about the machine, or put a value into words. A random number stands in for a result.
_ASKS = _names("""
    format join split rsplit splitlines partition strip lstrip rstrip ljust rjust center zfill upper lower title
    replace startswith endswith isdigit decode str repr int float bool round len type id dir help vars globals locals
    callable isinstance issubclass hasattr getattr sorted list dict items keys values get Markdown HTML
    __import__ get_ipython version sleep time now strftime isoformat total_seconds
    getcwd getpid getppid getuid geteuid getenv uname listdir scandir walk glob rglob iterdir Path resolve
    exists is_file is_dir is_symlink access stat lstat fstat statvfs lseek tell fileno readlink which
    cpu_count sysconf sched_getaffinity getloadavg times disk_usage getpagesize open read readline readlines read_text
    memory_info memory_full_info memory_percent cpu_percent cpu_times io_counters num_threads cpu_affinity _asdict
    children is_running active_count active_children current_thread current_process get_ident
    is_available device device_count get_device_name show_config finfo iinfo
    seed random randint uniform choice gauss sqrt log log2 log10 floor ceil
""")
LOOKS = _ASKS | PRINTS | TIDIES
LOOKING_MODULES = _names("psutil platform resource gc sys time importlib pkg_resources inspect os.path")
# These set up, or make a figure out of a few numbers.
_ARRANGES = _names("""
    abs min max sum divmod hex encode setattr super object reversed enumerate zip range iter next any all set tuple
    setdefault append extend add update pop copy index count group groups search match findall dedent exit quit _exit
    chdir seek sched_setaffinity nice set_start_method makedirs mkdir mkdtemp gettempdir TemporaryDirectory chmod
    getLogger setLevel add_argument parse_args parse_known_args get_event_loop get_running_loop
    Event Lock RLock Queue Value Manager Semaphore is_set acquire
    register suppress partial wraps lru_cache dataclass field namedtuple defaultdict Counter deque
    default_rng normal isnan mean median std percentile array dtype getcontext set_printoptions
    DataFrame Series head describe memory_usage to_string to_dict to_markdown display_dataframe_to_user
    CDLL malloc_trim posix_fadvise madvise fsync fdatasync sync
    plot bar hist legend grid set_title set_xlabel set_ylabel
""")
PLAIN = LOOKS | _ARRANGES | (WAITS - {"result"}) | WRAPPERS | WAKES
PLAIN_MODULES = LOOKING_MODULES | _names("""
    tracemalloc signal datetime logging warnings traceback argparse atexit json pprint textwrap statistics uuid
    math tabulate humanize tqdm IPython matplotlib seaborn
""")

COMPUTING_MODULES = _names("""
    hashlib hmac zlib bz2 lzma decimal fractions timeit numpy.linalg numpy.fft scipy sympy mpmath gmpy2 sklearn
    statsmodels networkx torch cupy jax tensorflow bcrypt cryptography Crypto
""")
COMPUTES = _names(
    "dot matmul fit fit_transform predict factorial comb compress decompress evalf groupby sort_values"
)
# These go through all that they are given, so they compute if that is much.
CONSUMES = _names(
    "sum min max sorted sort mean std any all list set tuple count join match search findall dumps map"
)
COUNTS = _names("range count repeat cycle product permutations combinations arange trange")
BUILDS = _names("""
    bytearray bytes urandom randbytes token_bytes getrandbits choices mmap RawArray Array SharedMemory malloc calloc
    create_string_buffer zeros ones empty full zeros_like ones_like empty_like arange rand randn tile eye meshgrid
    standard_normal permutation concatenate vstack hstack
""")
DRAWS = _names("random randint integers uniform normal choice")  # these build only when they are given a size
KEEPS = _names("append appendleft extend add insert setdefault update put")
WRITES = _names("""
    write writelines writestr writerow writerows write_bytes write_text pwrite dump save savez savez_compressed savetxt
    tofile to_csv to_parquet to_pickle execute executemany copyfile copy2 copyfileobj
""")
ALLOCATES = _names("truncate ftruncate posix_fallocate memmap open_memmap")
CREATES = _names(
    "touch mkdir makedirs mknod mkstemp mkdtemp symlink symlink_to link NamedTemporaryFile TemporaryFile"
)
LAUNCHES = _names("""
    system popen Popen run call check_call check_output getoutput getstatusoutput create_subprocess_shell
    create_subprocess_exec execv execvp
""")
EVALUATES = _names("exec eval run_path run_module run_cell exec_module timeit")

_PLAIN_PROGRAM = re.compile(
    r"(?:ls|pwd|cd|df|du|free|nproc|uname|cat|head|tail|echo|printf|which|whoami|id|ulimit|ls[a-z]{3}|ps|top|env|date"
    r"|e?grep|wc|sed|cut|awk(?!.*BEGIN)|stat|file|find|vmstat|uptime|hostname|getconf|sysctl|mount|nvidia-smi|command"
    r"|test|\[|true|false|exit|set|export|sleep|sync|wait|rm|rmdir|p?kill|mkdir|chmod|fi|done|gcc|g\+\+|cc|apt[\w-]*"
    r"|conda|(?:python[\d.]* -m )?pip3?|\S+ (?:--version|-V))(?:\s|$)"
)
_OPENING = re.compile(r"^(?:[\s(){}!]|(?:sudo|time|nohup|if|then|else|elif|do)\s|\w+=\S*(?:\s|$))*(?:\S*/)?")
_TO_FILE = re.compile(r">>?\s*(?!/dev/null|&)[^\s>]|\bof=(?!/dev/null)")
_ENDLESS = re.compile(r"/dev/(?:zero|u?random)")
_HERE_TEXT = re.compile(
    r"^(.{0,300})<<-?\s*['\"]?(\w+)['\"]?(.{0,300})\n((?:.*\n)*?)[ \t]*+\2[ \t]*$", re.MULTILINE
)
_TESTS = re.compile(r"\|\||\$\?|\b(?:if|until)\s")
_FUNCTION = re.compile(r"^[ \t]*(?:function )?(\w+) ?\(\)\s*\{(.*\}[ \t]*$|(?:.*\n)+?\})", re.MULTILINE)
# In a string or a saved file, these show a program that is not Python.
FOREIGN_LOAD = re.compile(
    r"^[ \t]{0,40}(?:sudo )?(?:dd if=|(?:fallocate|truncate|stress|stress-ng|head|sysbench|fio) -|yes [>|]"
    r"|while .{1,80}; *do\b|for .{1,80}; *do\b|int main *\()",
    re.MULTILINE,
)


def programs(command: str) -> Iterator[tuple[str, bool]]:
    """Each program of a shell command, with whether it only sets up, tidies up or asks about the machine."""
    bare = re.sub(r"""'[^']*'|"[^"]*"|(?<!\S)#.*""", _unquoted, _executed(command))
    for part in re.split(r"[;|\n`]|\$\(|(?<![<>])&(?!>)", bare):
        if words := _OPENING.sub("", part, count=1).strip():
            yield words.split()[0], bool(_PLAIN_PROGRAM.match(words)) and not _ENDLESS.search(part)


def writes_a_file(command: str) -> bool:
    return bool(_TO_FILE.search(command))


def tests_a_status(command: str) -> bool:
    return bool(_TESTS.search(command))


def texts_in(command: str) -> Iterator[str]:
    """The here-documents, unused functions and quoted arguments of a shell command. Any may be a program."""
    yield from (f"#!/bin/sh\n{found[2]}" for found in _unused_functions(command))
    yield from (found[4] for found in _HERE_TEXT.finditer(command))
    try:
        yield from (word for word in shlex.split(_executed(command), True) if "(" in word or "*" in word)
    except ValueError:  # a quote is not closed
        return


def _unused_functions(command: str) -> Iterator[re.Match[str]]:
    bare = re.sub(r"(?m)^[ \t]*+(?:#|echo ).*", "", command)
    return (
        found for found in _FUNCTION.finditer(command) if len(re.findall(rf"\b{found[1]}\b(?!\.)", bare)) == 1
    )


def _executed(command: str) -> str:
    for found in _unused_functions(command):
        command = command.replace(found[0], "")
    return _HERE_TEXT.sub(r"\1\3", command)


def _unquoted(found: re.Match[str]) -> str:
    return "" if found[0].startswith("#") else "BEGIN" if "BEGIN" in found[0] else "x"
