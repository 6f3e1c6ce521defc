BINARY := target/release/minikafka
PYTHON := target/python/bin
BROWSER := tests/browser/node_modules/.bin
# Built apart from the binary, which must not get the tests' switches for breaking safety rules.
LAB := MINIKAFKA_TEST_BINARY=$(CURDIR)/$(BINARY) target/lab/lab
OUTSIDE := cargo test --workspace --locked --test usage --test outside --
# The last release, which has format level 5.
LAST_RELEASE := d8754a8
KAFKA_4 := 4.4.0
KAFKA_3 := 3.9.1
KAFKA_2 := 2.8.2
KAFKA_mirror := 4.1.1
COMPOSE ?= docker compose
COMPOSE_FILES := -f deploy/compose$(if $(SPLIT),.split).yaml $(if $(SECURE),-f deploy/compose.secure.yaml) \
	$(if $(BUCKET),-f deploy/compose.bucket.yaml)

.PHONY: help release static dist test-dist lab demo test test-outside compat oracle lint up down sim chaos upgrade containers kubernetes fuzz bench picture references

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-13s %s\n", $$1, $$2 }' Makefile

release: ## Build target/release/minikafka
	cargo build --release --locked

static:
	cargo rustc --release --locked -p minikafka --bin minikafka -- -C target-feature=+crt-static -C strip=symbols

dist: static ## Build an archive, a .deb and a Python wheel in target/dist
	rm -rf target/dist
	python3 deploy/package.py $(BINARY) target/dist

test-dist: dist ## Install each of those, and by `cargo install --git`, and run the demo (ONLY=way); needs root
	tests/dist/install.sh target/dist $(or $(ONLY),archive deb wheel git)

lab:
	cargo build --profile lab --locked -p minikafka-tests --bin lab

$(PYTHON)/ruff: tests/clients/requirements.txt
	python3 -m venv target/python
	$(PYTHON)/pip install --quiet -r $<
	touch $@

$(BROWSER)/eslint: tests/browser/package-lock.json
	npm ci --silent --prefix tests/browser
	touch $@

demo: release ## Stream a file through three nodes while the leader is killed (FILE=...)
	deploy/demo.sh $(BINARY) "$(FILE)"

test: ## Unit, simulator and real-process tests; needs openssl, ip and unshare
	cargo test --workspace --locked

test-outside: $(PYTHON)/ruff $(BROWSER)/eslint target/java/Driver.class target/avro/AvroVerdicts.class target/junit ## The Java client, Avro, kcat, grpcio, Prometheus and Chromium
	$(OUTSIDE) quick_ --test-threads 2

compat: $(PYTHON)/ruff $(BROWSER)/eslint target/java/Driver.class target/avro/AvroVerdicts.class target/junit target/go/serdes target/kafka-3 target/kafka-2 target/kafka-mirror target/go/franz target/node target/minio target/azurite ## Every Kafka client, and moving in from Kafka (ONLY=name)
	$(OUTSIDE) $(ONLY) --test-threads 2

oracle: target/kafka-4 ## Compare every answer with Apache Kafka's, and record those for `make test` (SEEDS=N)
	cargo build --workspace --locked --bin minikafka --bin oracle
	target/debug/oracle --seeds $(or $(SEEDS),20)

target/kafka-%: tests/clients/java/pom.xml
	rm -rf $@
	mvn -q -B -f $< -Dset=$* -Dkafka=$(KAFKA_$*) org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies -DoutputDirectory=$(CURDIR)/$@
	touch $@

target/java/Driver.class: $(wildcard tests/clients/java/*.java) target/kafka-4
	javac -Xlint:all,-path -Werror -proc:none -d $(@D) -cp 'target/kafka-4/*' $(filter %.java,$^)

target/go/franz: $(wildcard tests/clients/go/go.* tests/clients/go/*/*.go)
	cd tests/clients/go && test -z "$$(gofmt -l .)" && go vet ./... && go build -o $(CURDIR)/$(@D)/ ./...

# Its own module, so that the benchmarks need no C compiler.
target/go/serdes: $(wildcard tests/clients/go-serdes/*)
	cd tests/clients/go-serdes && test -z "$$(gofmt -l .)" && go vet . && go build -o $(CURDIR)/$@ .

target/avro/AvroVerdicts.class: $(wildcard tests/clients/avro/*)
	mvn -q -B -f tests/clients/avro/pom.xml org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies -DoutputDirectory=$(CURDIR)/$(@D)
	javac -Xlint:all,-path -Werror -proc:none -d $(@D) -cp '$(@D)/*' $(filter %.java,$^)

target/junit:
	mvn -q -B org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy -DoutputDirectory=$(CURDIR)/$@ \
		-Dartifact=org.junit.platform:junit-platform-console-standalone:1.14.5

target/node:
	npm install --silent --prefix $@ kafkajs@2.2.4

target/minio:
	micromamba create -y -q -p $(CURDIR)/$@ -c conda-forge minio-server

target/azurite:
	npm install --silent --prefix $@ azurite@3

# It has the plugin with which Kafka tiers into a directory.
target/tiering:
	mvn -q -B org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy -DoutputDirectory=$(CURDIR)/$@ \
		-Dartifact=org.apache.kafka:kafka-storage:$(KAFKA_4):jar:test-fixtures

lint: $(PYTHON)/ruff $(BROWSER)/eslint ## rustfmt, clippy, cargo-deny, shellcheck, ruff, mypy, ESLint and tsc
	cargo fmt --all --check
	rustfmt --edition 2024 --check fuzz/*.rs examples/fixtures/*.rs
	cargo clippy --workspace --all-targets --test outside --locked -- -D warnings
	cargo deny --log-level error check licenses sources
	shellcheck .ci/run deploy/*.sh deploy/*/*.sh tests/*/*.sh
	$(PYTHON)/ruff check --quiet --no-cache --select E4,E7,E9,F tests deploy examples
	$(PYTHON)/mypy --strict --no-error-summary --cache-dir target/mypy deploy/package.py
	$(BROWSER)/eslint --config tests/browser/eslint.config.js crates/console/assets tests/browser tests/clients/*.js
	$(BROWSER)/tsc --project tests/browser

up: static ## Start the compose cluster from a static binary built here (SPLIT=1, or SECURE=1 and BUCKET=1)
	deploy/build-image.sh $(BINARY)
	$(if $(SECURE),deploy/make-secrets.sh deploy/secrets)
	$(COMPOSE) $(COMPOSE_FILES) up --detach --no-build --wait
	@echo "the console is at http$(if $(SECURE),s)://127.0.0.1:9092/console"

down: ## Stop the compose cluster; its volumes stay
	$(COMPOSE) $(COMPOSE_FILES) --profile extra down

sim: lab ## 10,000 simulator seeds (SEEDS=N), or one with its trace (SEED=N)
	$(LAB) sim $(if $(SEED),--first $(SEED) --seeds 1,--seeds $(or $(SEEDS),10000))

chaos: release lab ## Faults, power cuts and poor links on real processes (ONLY=faults, power, network or recovery); needs root
	unshare --net --mount env $(LAB) chaos $(ONLY) --faults $(or $(FAULTS),200) --cuts $(or $(CUTS),100) \
		--seconds $(or $(SECONDS),600) --seed $(or $(SEED),1)

target/level-5/minikafka:
	mkdir -p $(@D)/source
	git archive $(LAST_RELEASE) | tar -x -C $(@D)/source
	cd $(@D)/source && cargo build --locked
	cp $(@D)/source/target/debug/minikafka $@

upgrade: release lab target/level-5/minikafka ## Roll a loaded cluster from the last release to this one, back and forward
	$(LAB) upgrade $(CURDIR)/target/level-5/minikafka --seed $(or $(SEED),1)

target/containers/debian.tar:
	mkdir -p $(@D)
	debootstrap --variant=minbase bookworm $(@D)/debian >$(@D)/debian.log
	tar -C $(@D)/debian --remove-files -cf $@ .

target/containers/Exchange.class: tests/containers/Exchange.java tests/containers/pom.xml target/kafka-4
	mvn -q -B -f tests/containers/pom.xml org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies -DoutputDirectory=$(CURDIR)/$(@D)
	javac -Xlint:all,-path,-classfile -Werror -proc:none -d $(@D) -cp '$(@D)/*:target/kafka-4/*' $<

target/containers/exchange: $(wildcard tests/containers/go.* tests/containers/*.go)
	cd tests/containers && test -z "$$(gofmt -l .)" && go vet . && go build -o $(CURDIR)/$@ .

target/containers/compose:
	micromamba create -y -q -p $(CURDIR)/$@ -c conda-forge docker-compose

containers: static $(PYTHON)/ruff $(addprefix target/containers/,debian.tar Exchange.class exchange compose) ## The images, under Testcontainers and compose; needs root and dockerd
	unshare --net --mount tests/containers/run.sh $(BINARY)

target/kubernetes:
	micromamba create -y -q -p $(CURDIR)/$@ -c conda-forge kubernetes-helm etcd kubernetes-server kubernetes-client

kubernetes: release target/kubernetes ## Install the Helm chart under a real API server, and roll it under load; needs root
	for kind in plain secure split; do PATH=$(CURDIR)/target/kubernetes/bin:$$PATH \
		unshare --net --mount python3 tests/kubernetes/roll.py $(CURDIR)/$(BINARY) $$kind || exit; done

fuzz: ## Fuzz the parsers, all at once, for SECONDS=600; needs cargo-fuzz and nightly Rust
	cp Cargo.lock fuzz/
	cargo +nightly fuzz build --sanitizer none --target-dir target/fuzz
	cargo fuzz list | xargs -P 0 -I {} sh -c 'mkdir -p fuzz/corpus/{} && exec target/fuzz/*/release/{} fuzz/corpus/{} -max_total_time=$(or $(SECONDS),600)'

references: ## Write the pages in docs/reference anew
	WRITE_REFERENCES=1 cargo test --workspace --locked --test usage --test cluster -- references::

picture: release $(PYTHON)/ruff $(BROWSER)/eslint ## Redraw the pictures in docs from real runs; needs tmux and Chromium
	$(PYTHON)/python tests/picture.py $(BINARY) >docs/dev.svg
	MINIKAFKA_TEST_BINARY=$(BINARY) node tests/browser/picture.js docs/console.png

bench: release lab target/java/Driver.class target/kafka-mirror target/go/franz $(if $(filter tiers,$(ONLY)),target/minio target/tiering) ## The benchmarks (ONLY=section, QUICK=1); split, tiers and disks need root
	$(if $(filter split tiers,$(ONLY)),unshare --net) $(if $(filter disks,$(ONLY)),unshare --mount) env $(LAB) bench $(ONLY) $(if $(QUICK),--quick)
