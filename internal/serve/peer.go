package serve

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
)

// These routes are between replicas, and are no part of Spillway's interface.
const (
	leaderPrefix = "/leader"
	probePath    = leaderPrefix + "/ready"
	// callerParameter has the address of the replica that probes.
	callerParameter = "from"
)

const (
	// A follower probes the leader every leaderProbePeriod, which is the probe's timeout too. With no leader it
	// looks for one, at first every firstSearchPeriod.
	leaderProbePeriod, firstSearchPeriod = time.Second, 100 * time.Millisecond
	maxAnswer                            = 8 << 20
)

// leaderClient passes reviews to the leader. Only probes wait for a leader that has stopped answering.
type leaderClient struct {
	http *http.Client
	// find returns the address in the Lease, or "".
	find    func(context.Context) string
	results *prometheus.CounterVec
	// address is nil unless the leader answered the last request.
	address atomic.Pointer[string]
	failed  chan struct{}
	// own is this replica's address, or "". heir is that of the last one to probe it, which is the likeliest to lead next.
	own  string
	heir atomic.Pointer[string]
}

func newLeaderClient(
	network Network, config *tls.Config, find func(context.Context) string, results *prometheus.CounterVec,
) *leaderClient {
	transport := &http.Transport{TLSClientConfig: config, MaxIdleConnsPerHost: 64, IdleConnTimeout: idleTimeout / 2,
		DialContext: network.DialContext, TLSHandshakeTimeout: readTimeout}
	return &leaderClient{
		http: &http.Client{Transport: transport}, find: find, results: results, failed: make(chan struct{}, 1),
	}
}

// pass returns the leader's answer to a review, or nil.
func (l *leaderClient) pass(ctx context.Context, route string, review []byte) []byte {
	address := l.address.Load()
	if address == nil {
		l.results.WithLabelValues("no_leader").Inc()
		return nil
	}
	// The transport may still be reading the body after a timeout, when its buffer is in other use.
	answer, err := l.call(ctx, http.MethodPost, *address, leaderPrefix+route, bytes.Clone(review))
	if err == nil {
		l.results.WithLabelValues("answered").Inc()
		return answer
	}
	l.results.WithLabelValues("failed").Inc()
	// A review that is turned away, or whose caller has left, says nothing about the leader.
	if !errors.Is(err, errTurnedAway) && !errors.Is(err, context.Canceled) && l.address.CompareAndSwap(address, nil) {
		klog.InfoS("The leader did not answer a review", "address", *address, "err", err)
		select {
		case l.failed <- struct{}{}:
		default:
		}
	}
	return nil
}

var errTurnedAway = errors.New("the leader turned the request away")

func (l *leaderClient) call(ctx context.Context, method, address, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, "https://"+address+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := l.http.Do(request)
	if err != nil {
		return nil, err
	}
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	err = errors.Join(err, response.Body.Close())
	switch {
	case err != nil:
		return nil, err
	case response.StatusCode == http.StatusServiceUnavailable:
		return nil, errors.New("it gives out no places under caps now")
	case response.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("%w: %s", errTurnedAway, response.Status)
	}
	return answer, nil
}

// run keeps track of the leader until ctx ends. It rests while leads reports true.
func (l *leaderClient) run(ctx context.Context, leads func() bool) {
	defer l.http.CloseIdleConnections()
	address, reported := "", ""
	for pause := firstSearchPeriod; ctx.Err() == nil; {
		var err error
		if leads() {
			address = ""
		} else {
			err = l.probe(ctx, address)
		}
		if err != nil {
			// A leader that is cut off from the API server cannot read the Lease, and still gets reviews.
			if found := cmp.Or(l.find(ctx), ptr.Deref(l.heir.Load(), "")); found != address {
				address, pause = found, firstSearchPeriod
				err = l.probe(ctx, address)
			}
		}
		if address != "" && err == nil {
			l.address.Store(new(address))
			pause, reported = leaderProbePeriod, ""
		} else {
			l.address.Store(nil)
			pause = min(pause*5/4, leaderProbePeriod)
		}
		if address != "" && err != nil && address != reported && pause == leaderProbePeriod {
			klog.InfoS("Cannot pass reviews to the leader; capped pods are left to its rescues", "address", address, "err", err)
			reported = address
		}
		select {
		case <-time.After(pause):
		case <-l.failed:
		case <-ctx.Done():
		}
	}
}

func (l *leaderClient) probe(ctx context.Context, address string) error {
	if address == "" {
		return errors.New("the lease names no address")
	}
	ctx, cancel := context.WithTimeout(ctx, leaderProbePeriod)
	defer cancel()
	_, err := l.call(ctx, http.MethodGet, address, probePath+"?"+url.Values{callerParameter: {l.own}}.Encode(), nil)
	return err
}

func (l *leaderClient) noteProbe(_ http.ResponseWriter, req *http.Request) {
	if caller, err := netip.ParseAddrPort(req.URL.Query().Get(callerParameter)); err == nil {
		l.heir.Store(new(caller.String()))
	}
}

// leaderAddress reads the Lease itself, since the elector learns of a new leader only after seconds.
func (r *replica) leaderAddress(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, renewDeadline)
	defer cancel()
	lease, err := r.clients.webhooks.CoordinationV1().Leases(r.Certs.Namespace).Get(ctx, r.Certs.Name, metav1.GetOptions{})
	if err != nil { // the elector logs it
		return ""
	}
	return addressIn(ptr.Deref(lease.Spec.HolderIdentity, ""))
}

// withLeaderRoutes adds to the webhooks the routes that answer only on the leader.
func (r *replica) withLeaderRoutes(webhooks http.Handler) http.Handler {
	leaderOnly := func(next http.Handler) http.HandlerFunc {
		return func(w http.ResponseWriter, req *http.Request) {
			if r.mayGrant() && r.watcher.Current() {
				next.ServeHTTP(w, req)
			} else {
				http.Error(w, "this replica gives out no places under caps now", http.StatusServiceUnavailable)
			}
		}
	}
	mux := http.NewServeMux()
	mux.Handle("/", webhooks)
	mux.Handle("GET "+probePath, leaderOnly(http.HandlerFunc(r.leader.noteProbe)))
	for _, route := range []string{"/mutate/pods", "/validate/evictions"} {
		mux.Handle("POST "+leaderPrefix+route, leaderOnly(http.StripPrefix(leaderPrefix, webhooks)))
	}
	return mux
}

// ownAddress returns where other replicas reach a listener, or "" if that is not known.
func ownAddress(listener net.Addr, advertised string) (string, error) {
	listening, err := netip.ParseAddrPort(listener.String())
	switch {
	case err != nil:
		return "", err
	case advertised == "" && listening.Addr().IsUnspecified():
		klog.InfoS("Other replicas cannot pass reviews to this one: give --advertise-address, or one address in --listen")
		return "", nil
	case advertised == "":
		return listening.String(), nil
	}
	ip, err := netip.ParseAddr(advertised)
	if err != nil || ip.IsUnspecified() {
		return "", fmt.Errorf("--advertise-address: %.64q is not the IP address of a replica", advertised)
	}
	return netip.AddrPortFrom(ip, listening.Port()).String(), nil
}
