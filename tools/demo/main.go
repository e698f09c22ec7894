// Command demo audits a throwaway Consul that holds a small shop with drift and a flapping service.
// Run it with make demo.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/testkit/consultest"
)

const (
	watchFor   = 8 * time.Second
	flapPeriod = time.Second
	reportPath = "bin/demo/report.html"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The demo must reach neither the user's own Consul nor their Slack.
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		if name != "CONSUL_BIN" && (strings.HasPrefix(name, "CONSUL_") || strings.HasPrefix(name, "AUDITOR_")) {
			_ = os.Unsetenv(name)
		}
	}
	consul, err := consultest.Launch(consultest.Options{})
	if err != nil {
		return err
	}
	defer consul.Close()
	if err := openShop(consul); err != nil {
		return err
	}
	flapping, stopFlapping := context.WithCancel(ctx)
	defer stopFlapping()
	go flap(flapping, consul)

	args := []string{"scan", "--spec", "tools/demo/shop.yaml", "--watch", watchFor.String()}
	fmt.Println("$ auditor", strings.Join(args, " "))
	auditor := exec.Command("bin/auditor", slices.Concat(args, []string{"--http-addr", consul.Addr, "--no-state", "--fail-on", "never", "--output", reportPath})...)
	auditor.Stdout, auditor.Stderr = os.Stdout, os.Stderr
	if err := auditor.Run(); err != nil {
		return err
	}
	path, err := filepath.Abs(reportPath)
	fmt.Println("\nHTML report:", path)
	return err
}

func cart() *api.AgentService {
	return &api.AgentService{ID: "cart-1", Service: "cart", Port: 7070, Tags: []string{"http"}}
}

func openShop(consul *consultest.Agent) error {
	meta := func(team string) map[string]string {
		return map[string]string{"team": team, "external-source": "terraform"}
	}
	var errs []error
	for node, services := range map[string][]*api.AgentService{
		"shop-1": {
			{ID: "web-1", Service: "web", Port: 8080, Tags: []string{"http", "v2", "zone=a"}},
			{ID: "checkout-1", Service: "checkout", Port: 9090, Tags: []string{"grpc", "pci"}, Meta: meta("payments")},
			{ID: "postgres-1", Service: "postgres", Port: 5432, Tags: []string{"primary"}},
			cart(),
		},
		"shop-2": {
			{ID: "web-2", Service: "web", Port: 8080, Tags: []string{"v2", "http", "zone=b"}},
			{ID: "checkout-2", Service: "checkout", Port: 9090, Tags: []string{"grpc", "debug"}, Meta: meta("payments")},
			{ID: "postgres-2", Service: "postgres", Port: 5432, Tags: []string{"replica"}},
		},
		"shop-3": {
			{ID: "web-3", Service: "web", Port: 8080, Tags: []string{"http", "v2", "zone=c"}},
			{ID: "search-1", Service: "search", Port: 9200},
			{ID: "coupons-1", Service: "coupons", Port: 7071},
		},
	} {
		for _, service := range services {
			errs = append(errs, consul.Put(node, service))
		}
	}
	return errors.Join(errs...)
}

func flap(ctx context.Context, consul *consultest.Agent) {
	for tick := time.Tick(flapPeriod); ; {
		select {
		case <-tick:
			if errors.Join(consul.Delete("shop-1", "cart-1"), consul.Put("shop-1", cart())) != nil {
				return
			}
		case <-ctx.Done():
			return
		}
	}
}
