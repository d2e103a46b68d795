# The commands that users type. QEMU's meson and ninja do the building.
# SPDX-License-Identifier: GPL-2.0-or-later

NINJA := flock build/ninja.lock ninja -C build/qemu
PYTHON := build/venv/bin/python3
MESON_TEST := build/qemu/pyvenv/bin/meson test -C build/qemu --no-rebuild \
	--print-errorlogs

.NOTPARALLEL:
.PHONY: all deps setup demo check check-lint check-c check-functional \
	bench soak clean distclean

all: build/config.status
	$(NINJA) qemu-system-x86_64 qemu-img
	@ln -sf qemu/qemu-system-x86_64 qemu/qemu-img build/

build/config.status: configure scripts/requirements.txt patches \
		$(wildcard patches/*.patch)
	@if [ -f $@ ]; then bash $@; else ./configure; fi

deps:
	@scripts/install-deps.sh

setup: deps all

demo: setup
	@$(PYTHON) -m tools.demo

check: setup check-lint check-c check-functional

check-lint: build/config.status
	scripts/lint.sh

check-c: all
	$(NINJA) dvm-tests
	$(MESON_TEST) --suite dvm

check-functional: all
	$(NINJA) dvm-tests
	$(PYTHON) -m pytest -m 'not soak' -v -n 2 --dist loadfile

soak: setup
	$(NINJA) dvm-tests
	$(MESON_TEST) --suite dvm-soak
	$(PYTHON) -m pytest -m soak

bench: setup
	$(PYTHON) -m bench $(BENCH_ARGS)

clean:
	$(NINJA) clean

distclean:
	rm -rf build
