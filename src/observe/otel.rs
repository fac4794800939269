//! Between the headers' trace context and OpenTelemetry's.

use leveret_core::message::Table;
use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::trace_context::Trace;

/// Links a span that has not been entered to each message's context. A lone message's is also its
/// parent, so that one trace shows the producer and the consumer.
pub(crate) fn link<'a>(span: &Span, headers: impl ExactSizeIterator<Item = &'a Table>) {
    let is_lone = headers.len() == 1;
    for remote in headers.filter_map(read) {
        span.add_link(remote.clone());
        if is_lone {
            // It fails only where the subscriber has no OpenTelemetry layer.
            let _ = span.set_parent(Context::new().with_remote_span_context(remote));
        }
    }
}

fn read(headers: &Table) -> Option<SpanContext> {
    let Trace { parent, state } = Trace::read(headers)?;
    let mut fields = parent.split('-').skip(1);
    let trace = TraceId::from_hex(fields.next()?).ok()?;
    let span = SpanId::from_hex(fields.next()?).ok()?;
    let flags = TraceFlags::new(u8::from_str_radix(fields.next()?, 16).ok()?) & TraceFlags::SAMPLED;
    let state = state.and_then(|state| state.parse().ok()).unwrap_or_default();
    Some(SpanContext::new(trace, span, flags, true, state))
}

/// Writes the current span's context, if there is one.
pub(super) fn write_current(headers: &mut Table) {
    let valid = |context: &Context| {
        let span = context.span();
        span.span_context().is_valid().then(|| span.span_context().clone())
    };
    // The layer keeps OpenTelemetry's current context in step, unless it is told not to.
    let current = Context::map_current(valid).or_else(|| valid(&Span::current().context()));
    let Some(current) = current else { return };

    let flags = current.trace_flags() & TraceFlags::SAMPLED;
    let parent = format!("00-{}-{}-{flags:02x}", current.trace_id(), current.span_id());
    let state = current.trace_state().header();
    Trace { parent: &parent, state: Some(&*state).filter(|it| !it.is_empty()) }.write(headers);
}
