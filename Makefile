VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
STAMP := -ldflags '-s -w -X main.version=$(VERSION)'
CONSUL := $(if $(CONSUL_BIN),,bin/consul)
TESTFLAGS ?=
BENCH ?= .

.PHONY: build install tools demo test test-all lint bench soak generate dist clean

build: ## Build bin/auditor
	@CGO_ENABLED=0 go build $(STAMP) -o bin/auditor ./cmd/auditor

install: ## Install auditor into GOBIN
	CGO_ENABLED=0 go install $(STAMP) ./cmd/auditor

tools: bin/consul ## Build the Consul that the tests run against

bin/consul: tools/consul/go.mod tools/consul/go.sum
	@echo "Building Consul 1.14.11 from source. This takes a few minutes, once." >&2
	@cd tools/consul && CGO_ENABLED=0 go build -o ../../bin/consul github.com/hashicorp/consul
	@touch $@

demo: $(CONSUL) build ## Audit a throwaway Consul that has an outage, drift and flapping
	@go run ./tools/demo

# The build comes first, or each package that runs the binary would compile it at the same time.
# go vet is part of make lint.
test: $(CONSUL) build ## Run the quick tests, against a real Consul
	go test -short -vet=off -timeout 20m -p 4 -parallel 12 $(TESTFLAGS) ./...

test-all: $(CONSUL) build ## Run the slow tests too, with Nomad, Kubernetes and the other programs on PATH
	go test -vet=off -timeout 40m -p 4 -parallel 8 $(TESTFLAGS) ./...

lint: ## Needs golangci-lint on PATH
	go vet ./...
	golangci-lint run ./...

bench: $(CONSUL) build ## Time whole commands beside their baselines; BENCH=Scan picks some
	go test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 3h -p 1 ./tools/bench ./internal/store ./internal/audit/rules ./internal/spec/terraform ./internal/web

soak: $(CONSUL) build ## Run serve under churn for 20 minutes
	go test -run '^$$' -bench Soak -benchtime 1x -timeout 30m ./tools/bench -soak 20m

generate: ## Rewrite the rules page and the JSON Schemas
	go run ./tools/generate

dist: ## Build archives and checksums in dist/
	rm -rf dist
	set -e; for os in linux darwin; do for arch in amd64 arm64; do \
		name=auditor_$(VERSION)_$${os}_$$arch; \
		GOOS=$$os GOARCH=$$arch CGO_ENABLED=0 go build -trimpath $(STAMP) -o dist/$$name/auditor ./cmd/auditor; \
		cp -R LICENSE README.md CHANGELOG.md configs deploy docs dist/$$name/; \
		find dist/$$name -name '*.go' -delete; \
		tar -C dist -czf dist/$$name.tar.gz $$name; \
		rm -r dist/$$name; \
	done; done
	cd dist && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) *.tar.gz > SHA256SUMS

clean:
	rm -rf dist bin/auditor bin/demo
