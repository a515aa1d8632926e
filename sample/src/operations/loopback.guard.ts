import type { IncomingMessage } from 'node:http';
import { type CanActivate, type ExecutionContext, Injectable } from '@nestjs/common';

/** Admits this machine only. A real app puts its own login here. */
@Injectable()
export class LoopbackGuard implements CanActivate {
  canActivate(context: ExecutionContext): boolean {
    const { socket, headers } = context.switchToHttp().getRequest<IncomingMessage>();
    // The name is checked too, because any web site can point one of its own at 127.0.0.1.
    return (
      socket.remoteAddress === '127.0.0.1' &&
      /^(127\.0\.0\.1|localhost)(:\d+)?$/.test(headers.host ?? '')
    );
  }
}
