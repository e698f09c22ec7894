package main

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/testkit/consultest"
)

const (
	// syncNode is where the catalog sync of consul-k8s registers by default.
	syncNode   = "k8s-sync"
	syncPeriod = 750 * time.Millisecond
)

// shop is what the demo's Consul holds.
type shop struct {
	consul *consultest.Agent
	// checkout answers the agent's HTTP check, with 503 once it is broken.
	checkout         *httptest.Server
	checkoutIsBroken atomic.Bool
}

// openShop registers the services. One instance of web differs from shop.yaml.
func openShop(ctx context.Context, consul *consultest.Agent) (*shop, error) {
	s := &shop{consul: consul}
	s.checkout = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if s.checkoutIsBroken.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	err := errors.Join(
		consul.Put("shop-1", web("web-1", "http", "v2")),
		consul.Put("shop-2", web("web-2", "http", "debug")),
		consul.Put("shop-3", web("web-3", "http", "v2")),
		consul.Put("shop-3", search("1")),
		consul.Put(syncNode, synced("cart")),
		s.startCheckout(ctx),
	)
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *shop) close() { s.checkout.Close() }

// startCheckout registers it with the agent, and waits until it passes.
func (s *shop) startCheckout(ctx context.Context) error {
	err := s.consul.API.Agent().ServiceRegister(&api.AgentServiceRegistration{
		ID: "checkout-1", Name: "checkout", Port: 9090, Meta: map[string]string{"team": "payments"},
		Check: &api.AgentServiceCheck{Name: "ready", HTTP: s.checkout.URL, Interval: "1s"},
	})
	if err != nil {
		return err
	}
	_, err = backoff.Retry(ctx, func() (bool, error) {
		passing, _, err := s.consul.API.Health().Service("checkout", "", true, nil)
		if len(passing) == 0 {
			return false, cmp.Or(err, errors.New("checkout does not pass its check"))
		}
		return true, nil
	}, backoff.WithBackOff(backoff.NewConstantBackOff(200*time.Millisecond)), backoff.WithMaxElapsedTime(time.Minute))
	return err
}

func (s *shop) deploySearch() error {
	return errors.Join(s.consul.Put("shop-2", search("2")), s.consul.Delete("shop-3", search("1").ID))
}

// runRivalSyncs plays the catalog syncs of two clusters with one node name. Each removes what the other has registered.
func (s *shop) runRivalSyncs(ctx context.Context) error {
	own, other := synced("coupons"), synced("cart")
	for tick := time.Tick(syncPeriod); ; own, other = other, own {
		select {
		case <-tick:
			if err := errors.Join(s.consul.Put(syncNode, own), s.consul.Delete(syncNode, other.ID)); err != nil {
				return err
			}
		case <-ctx.Done():
			return nil
		}
	}
}

func web(id string, tags ...string) *api.AgentService {
	meta := map[string]string{"team": "storefront", "external-source": "terraform"}
	return &api.AgentService{ID: id, Service: "web", Port: 8080, Tags: tags, Meta: meta}
}

func search(version string) *api.AgentService {
	return &api.AgentService{ID: "search-" + version, Service: "search", Port: 9200, Meta: map[string]string{"version": version}}
}

func synced(name string) *api.AgentService {
	meta := map[string]string{"external-source": "kubernetes", "external-k8s-ns": "shop"}
	return &api.AgentService{ID: name + "-1", Service: name, Port: 7070, Tags: []string{"k8s"}, Meta: meta}
}
