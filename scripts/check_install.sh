#!/usr/bin/env bash
# Installs the last commit as a wheel, an sdist and a git URL, with no nvcc, Triton or torchvision,
# and runs the commands. Usage: check_install.sh NEW_DIR [pip's arguments for a CPU-only torch]
# With REUSE_VENV=DIR, the dependencies and build tools are those of that environment, and so are
# not checked against pyproject.toml. ccache is used if it is installed.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/..")
reused=${REUSE_VENV:+$(realpath "$REUSE_VENV")}
mkdir "$1" "$1/tmp"
cd "$1"
shift
python=$(cd "$checkout" && "python$(<.python-version)" -c "import sys; print(sys.executable)")
"$python" -m venv ${reused:+--without-pip} venv
git clone --quiet "$checkout" source
export PATH=$PWD/venv/bin:/usr/bin:/bin
unset CUDACXX CUDA_PATH PYTHONPATH
if command -v ccache >/dev/null; then
  # Each build is in another temporary folder, and ccache sees paths below this one as relative.
  export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$PWD TMPDIR=$PWD/tmp
fi
pip() { python -m pip "$@"; }
install() { pip install --quiet --no-compile ${reused:+--no-build-isolation} "$@"; }
fail() { echo "$0: $1" >&2 && exit 1; }
package_files() { (cd "$package" && find . -type f ! -path '*/__pycache__/*' ! -name '_core.*.so' | sort); }

if [[ $reused ]]; then
  packages=(-c "import sysconfig; print(sysconfig.get_path('purelib'))")
  {
    "$reused/bin/python" "${packages[@]}"
    echo "import sys; sys.modules.update(triton=None, torchvision=None)" # importing them now fails
  } >"$(python "${packages[@]}")/reused.pth"
  ln -s "$reused"/bin/{cmake,ninja} venv/bin
fi

install build
# The wheel is built from the sdist.
python -m build ${reused:+--no-isolation} --outdir dist source >build.log
install ${reused:+--no-deps --ignore-installed} dist/*.whl "$@"
python -c "import sys, importlib.util as u; sys.exit(any(map(u.find_spec, sys.argv[1:])))" \
  triton torchvision || fail "name a CPU-only torch"
package=$(python -c "import facedet_fast; print(*facedet_fast.__path__)")
git -C source ls-files facedet_fast kernels | sed -E '/^facedet_fast\/kernels$/d; s/^(facedet_fast\/)?/.\//' |
  sort >expected.txt

mkdir photos
python -c "
from facedet_fast.reports.sample import sample_photograph
for name in 'ab':
    sample_photograph().save(f'photos/{name}.jpg')
    open(f'photos/{name}.txt', 'w').write('0 0.52 0.36 0.36 0.38')"

cat >commands.sh <<'END'
facedet-fast demo
facedet-fast info
facedet-fast detect ../photos --draw drawn
facedet-fast train ../photos --out trained.safetensors --init single-stage --rounds 1 --steps 2
facedet-fast evaluate ../photos --weights trained.safetensors --report evaluation.html
facedet-fast exif ../photos --strip stripped
facedet-fast robustness --windows 8 --report robustness.html
END

echo "== The wheel, read-only and with no home: numba has nowhere to keep its cache"
chmod -R a-w "$package"
as_user=(env -u XDG_CACHE_HOME -u NUMBA_CACHE_DIR "HOME=$package")
((EUID)) || as_user+=(setpriv --bounding-set=-dac_override) # or root would write anyway
"${as_user[@]}" test -w "$package" && fail "the package is still writable"
(mkdir read-only && cd read-only && "${as_user[@]}" bash -ex ../commands.sh)
chmod -R u+w "$package"

echo "== The wheel"
package_files | diff expected.txt -
(mkdir wheel && cd wheel && bash -ex ../commands.sh)

for origin in dist/*.tar.gz "git+file://$PWD/source"; do
  echo "== $origin"
  pip uninstall --quiet --yes facedet_fast
  install --no-cache-dir --no-deps "$origin"
  package_files | diff expected.txt -
  (cd "$(mktemp -d -p .)" && facedet-fast demo)
done

echo "== The small install"
"$python" -m venv small
(cd source && ../small/bin/pip install --quiet --no-deps . -r requirements-detector.txt)
small/bin/facedet-fast info
small/bin/facedet-fast detect photos
echo "Every install works"
