import type { RelayedMessage } from './relayed-message.js';

interface TransportOptions {
  readonly persistent?: boolean;
  readonly queueOptions?: { readonly durable?: boolean };
  readonly send?: { readonly acks?: number };
}

const MQTT_RISK =
  'MQTT confirms nothing at QoS 0: give a "format" that builds a record with QoS 1 or 2';

/** Why a send that this client reports as done may still be lost, if that is so. */
export function describeLossRisk(client: object, formatted: boolean): string | undefined {
  const { options = {} } = client as { options?: TransportOptions };
  if (extendsClass(client, 'ClientRMQ') && !options.persistent) {
    return 'RabbitMQ drops these messages when it restarts: set "persistent: true" in the client\'s options';
  }
  if (extendsClass(client, 'ClientRMQ') && options.queueOptions?.durable === false) {
    return 'RabbitMQ drops this queue when it restarts: remove "durable: false" from its "queueOptions"';
  }
  if (isKafka(client) && options.send?.acks === 0) {
    return 'Kafka confirms nothing with "acks: 0": remove that from the client\'s options';
  }
  if (extendsClass(client, 'ClientMqtt') && !formatted) {
    return MQTT_RISK;
  }
  const silent = ['ClientTCP', 'ClientRedis', 'ClientNats'].find((name) =>
    extendsClass(client, name),
  );
  return (
    silent &&
    `${silent} cannot confirm that anything has stored a message: use a transport that can`
  );
}

/** The same for what only the formatted record shows. */
export function describeRecordRisk(client: object, record: unknown): string | undefined {
  if (!extendsClass(client, 'ClientMqtt')) return undefined;
  if ((record as { options?: { qos?: number } } | null)?.options?.qos) return undefined;
  return MQTT_RISK;
}

/** Nest takes an object with a `key` for a Kafka record, and that key picks the partition. */
export function formatFor(client: object): (message: RelayedMessage) => unknown {
  if (!isKafka(client)) return (message) => message;
  return (message) => ({ key: message.key, headers: { ...message.headers }, value: message });
}

function isKafka(client: object): boolean {
  return 'subscribeToResponseOf' in client;
}

/** By name, since @nestjs/microservices is not a dependency. */
function extendsClass(instance: object, name: string): boolean {
  const prototype = Object.getPrototypeOf(instance) as object | null;
  return (
    prototype !== null && (prototype.constructor.name === name || extendsClass(prototype, name))
  );
}
