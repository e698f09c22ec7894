// Command demo audits a throwaway Consul that holds a small shop with drift, a flapping service and a deploy,
// and then looks back at it.
// Run it with make demo.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/errgroup"

	"consul-auditor/internal/testkit/consultest"
)

const (
	watchFor    = 8 * time.Second
	flapPeriod  = time.Second
	auditorPath = "bin/auditor"
	outputDir   = "bin/demo"
	reportPath  = outputDir + "/report.html"
	statePath   = outputDir + "/state.db"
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
	err = errors.Join(os.RemoveAll(outputDir), os.Setenv("CONSUL_HTTP_ADDR", consul.Addr), os.Setenv("AUDITOR_STATE", statePath))
	if err != nil {
		return err
	}
	beforeDeploy, err := audit(ctx, consul)
	if err != nil {
		return err
	}
	fmt.Println("\nMeanwhile, search was deployed. Consul has forgotten what it held before, but the auditor has not.")
	if err := showCommand("show", "search", "--at", beforeDeploy); err != nil {
		return err
	}
	if err := showCommand("diff", beforeDeploy, "now", "search"); err != nil {
		return err
	}
	path, err := filepath.Abs(reportPath)
	fmt.Println("\nHTML report:", path)
	fmt.Println("All that happened:", auditorPath, "history --state", statePath)
	return err
}

// audit watches the shop while one service flaps and another is deployed. It gives a time of day from before the deploy.
func audit(ctx context.Context, consul *consultest.Agent) (beforeDeploy string, err error) {
	ctx, stop := context.WithCancel(ctx)
	var others errgroup.Group
	others.Go(func() error { return flap(ctx, consul) })
	others.Go(func() error {
		if err := awaitHistory(ctx); err != nil {
			return err
		}
		time.Sleep(2 * time.Second)
		beforeDeploy = time.Now().UTC().Format(time.TimeOnly)
		return errors.Join(consul.Put("shop-2", search("2")), consul.Delete("shop-3", search("1").ID))
	})
	err = showCommand("scan", "--spec", "tools/demo/shop.yaml", "--watch", watchFor.String(), "--output", reportPath)
	stop()
	err = errors.Join(err, others.Wait())
	return beforeDeploy, err
}

// showCommand prints a command and its output. Exit code 1 only says that it found something.
func showCommand(args ...string) error {
	fmt.Println("\n$ auditor", strings.Join(args, " "))
	auditor := exec.Command(auditorPath, args...)
	auditor.Stdout = os.Stdout
	auditor.Stderr = os.Stderr
	err := auditor.Run()
	if auditor.ProcessState.ExitCode() == 1 {
		return nil
	}
	return err
}

// awaitHistory waits until the first read of the catalog has been recorded.
func awaitHistory(ctx context.Context) error {
	_, err := backoff.Retry(ctx, func() ([]byte, error) {
		recorded, err := exec.Command(auditorPath, "history").Output()
		if len(recorded) == 0 {
			return nil, cmp.Or(err, errors.New("the audit has recorded nothing"))
		}
		return recorded, nil
	}, backoff.WithBackOff(backoff.NewConstantBackOff(200*time.Millisecond)))
	return err
}

func search(version string) *api.AgentService {
	return &api.AgentService{ID: "search-" + version, Service: "search", Port: 9200, Meta: map[string]string{"version": version}}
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
			search("1"),
			{ID: "coupons-1", Service: "coupons", Port: 7071},
		},
	} {
		for _, service := range services {
			errs = append(errs, consul.Put(node, service))
		}
	}
	return errors.Join(errs...)
}

func flap(ctx context.Context, consul *consultest.Agent) error {
	for tick := time.Tick(flapPeriod); ; {
		select {
		case <-tick:
			if err := errors.Join(consul.Delete("shop-1", "cart-1"), consul.Put("shop-1", cart())); err != nil {
				return err
			}
		case <-ctx.Done():
			return nil
		}
	}
}
