package sandbox

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
)

// proxy forwards TCP connections to its backends in turn. Like a Service, it leaves a connection with a backend that
// is no longer listed, and refuses new ones when there is none.
type proxy struct {
	address  string
	backends func() []string
	next     atomic.Uint32
	conns    sync.Map // of the accepted net.Conn
	// flow is held for writing while the proxy is frozen.
	flow sync.RWMutex
}

func (c *Cluster) startProxy(backends func() []string) (*proxy, error) {
	listener, err := net.Listen("tcp", loopback+":0")
	if err != nil {
		return nil, err
	}
	p := &proxy{address: listener.Addr().String(), backends: backends}
	context.AfterFunc(c.life, func() {
		_ = listener.Close()
		p.hangUp()
	})
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go p.forward(conn)
		}
	}()
	return p, nil
}

func (p *proxy) forward(client net.Conn) {
	p.conns.Store(client, nil)
	defer p.conns.Delete(client)
	defer func() { _ = client.Close() }()
	backends := p.backends()
	if len(backends) == 0 {
		return
	}
	server, err := net.Dial("tcp", backends[int(p.next.Add(1))%len(backends)])
	if err != nil {
		return
	}
	go p.copy(server, client)
	p.copy(client, server)
}

// copy closes to when from ends, which ends the copy in the other direction too.
func (p *proxy) copy(to, from net.Conn) {
	_, _ = io.Copy(gatedWriter{to, &p.flow}, from)
	_ = to.Close()
}

func (p *proxy) hangUp() {
	p.conns.Range(func(conn, _ any) bool {
		_ = conn.(net.Conn).Close()
		return true
	})
}

type gatedWriter struct {
	io.Writer
	gate *sync.RWMutex
}

func (w gatedWriter) Write(data []byte) (int, error) {
	w.gate.RLock()
	defer w.gate.RUnlock()
	return w.Writer.Write(data)
}
