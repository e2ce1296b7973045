"""The headers, the examples and the manual's snippets, as C++."""

import pytest

from snippets import ROOT, blocks

COMPILERS = ["g++", "clang++"]
DIALECTS = [f"{name} -xc++ -std=c++{year}" for name in COMPILERS for year in (11, 20)]
FLAGS = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsanitize=address"]
LISTS = """
extern "C" {
#include <matfuse.h>
}
#include <atomic>
#include <cassert>
#include <vector>

typedef std::vector<int64_t> numbers;
template <class T> static numbers all(int count, const T *list) { return {list, list + count}; }
template <class... T> static numbers spread(T... sizes) { return all(MF_SHAPE(sizes...)); }
enum { FIVE = 5 };
struct layer {
    static const int width = 7; /* which has no address */
    unsigned heads : 4;
};

int main() {
    size_t big = size_t{1} << 40;
    short small = -1;
    layer first = {3};
    std::atomic<size_t> shared(9);
    assert(all(MF_SHAPE(big, small, 2U, 0)) == numbers({int64_t{1} << 40, -1, 2, 0}));
    assert(all(MF_SHAPE(FIVE, layer::width, first.heads, shared,)) == numbers({5, 7, 3, 9}));
    assert(all(MF_SHAPE([] { return 4; }())) == numbers{4});
    assert(all(MF_SHAPE(0)) == numbers{0});
    assert(all(MF_SHAPE()).empty() && all(MF_VALUES()).empty());
    assert(spread().empty() && spread(size_t{2}, 3) == numbers({2, 3}));

    size_t next = 1;
    assert(all(MF_SHAPE(next++, next++)) == numbers({1, 2}));
    assert(all(MF_VALUES(next++, MF_NO_VALUE, next++)) == numbers({3, 0, 4}));
    assert(next == 5);
}
"""


@pytest.fixture
def run_cpp(run, tmp_path, prefix, linking):
    def run_cpp(dialect, code):
        run(*dialect.split(), *FLAGS, f"-I{prefix}/include", "-", *linking, cwd=tmp_path, text=code)
        return run(tmp_path / "a.out")

    return run_cpp


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_headers_compile_cleanly(check_headers, dialect):
    check_headers(dialect)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_list_takes_any_integers_and_evaluates_each_once(run_cpp, dialect):
    run_cpp(f"{dialect} -Wconversion -Wsign-conversion -Wold-style-cast", LISTS)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_size_that_is_no_integer_is_refused(run_cpp, compiler):
    code = "#include <matfuse.h>\nint main() { mf_wrap(nullptr, MF_F32, MF_SHAPE(2, 1.5)); }"
    with pytest.raises(AssertionError, match="not an integer"):
        run_cpp(f"{compiler} -xc++", code)


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.cpp")), ids=lambda path: path.name)
def test_an_example(run_cpp, compiler, example):
    output = run_cpp(f"{compiler} -xc++ -std=c++17", example.read_text())
    if example.stem == "first":
        assert output == "0.841345 1.9545\n"


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("block", blocks("cpp"), ids=str)
def test_a_snippet(run_cpp, compiler, block):
    code = f'#line {block.line} "{block.page}"\n{block.code}'
    assert block.output in run_cpp(f"{compiler} -xc++ -std=c++17", code)
